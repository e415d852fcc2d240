//! Renders Jinja chat templates as transformers' `apply_chat_template` does.

use std::borrow::Cow;
use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::Value;

use crate::data::{Chat, Role, Turn};
use crate::model::vision::IMAGE_MARK;
use crate::msg;
use crate::util::i18n::Message;

/// The template for a model that has none. It uses only ordinary words and the end-of-text token
/// that pretraining taught the model.
pub const PLAIN: &str = "{{ bos_token }}{% for message in messages %}\
{{ '### ' + message.role | capitalize + ':\\n' + message.content }}\
{{ eos_token if message.role == 'assistant' else '\\n\\n' }}{% endfor %}\
{% if add_generation_prompt %}{{ '### Assistant:\\n' }}{% endif %}";

/// Jinja that moves the system turn into the first turn. It goes before a template that refuses a
/// system turn or, like Mistral's, writes it only when the chat ends with the user.
const SYSTEM_INTO_FIRST_TURN: &str = "\
{%- if messages[0]['role'] == 'system' and messages | length > 1 %}\
{%- set messages = [{'role': messages[1]['role'], \
'content': messages[0]['content'] + '\\n\\n' + messages[1]['content']}] \
+ messages[2:] %}{%- endif %}\n";

/// This budget of instructions ends a template that would loop for ever.
const FUEL: u64 = 20_000_000;

pub struct ChatTemplate {
    pub has_generation_prompt: bool,
    /// A vision-language model's placeholder tokens for the image, which opens the first user turn.
    image_text: Option<String>,
    source: String,
    environment: Environment<'static>,
}

fn failed(error: Error) -> Message {
    msg!("template-failed", detail = error.to_string())
}

impl ChatTemplate {
    /// Compiles a template, with `bos_token` and its like from `settings`. The system prompt
    /// becomes part of the source, so that it is saved with the trained model.
    pub fn new(
        source: String,
        settings: &Value,
        system_prompt: Option<&str>,
    ) -> Result<ChatTemplate, Message> {
        const MARK: &str = "\u{e000}";
        let probe = [
            Turn::new(Role::System, MARK),
            Turn::new(Role::User, "Hello"),
            Turn::new(Role::Assistant, "Welcome"),
        ];
        let keeps_system = ChatTemplate::compile(source.clone(), settings)?
            .render(&probe, &[], false)
            .is_ok_and(|text| text.contains(MARK));
        let folding = if keeps_system { "" } else { SYSTEM_INTO_FIRST_TURN };
        ChatTemplate::compile(
            system_prompt.map(default_system_turn).unwrap_or_default() + folding + &source,
            settings,
        )
    }

    /// Compiles a vision-language model's template, whose image mark expands to `image_text`.
    pub fn with_images(
        source: String,
        settings: &Value,
        image_text: String,
    ) -> Result<ChatTemplate, Message> {
        Ok(ChatTemplate {
            image_text: Some(image_text),
            ..ChatTemplate::compile(source, settings)?
        })
    }

    fn compile(source: String, settings: &Value) -> Result<ChatTemplate, Message> {
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()
                .map_err(failed)?,
        );
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |reason: String| -> Result<String, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, reason))
        });
        // The date is fixed for the whole process, since masks compare renderings with each other.
        static TODAY: std::sync::LazyLock<jiff::ZonedDateTime> =
            std::sync::LazyLock::new(jiff::ZonedDateTime::now);
        environment.add_function("strftime_now", |format: String| {
            jiff::fmt::strtime::format(&format, &*TODAY).unwrap_or_default()
        });
        // minijinja counts none as iterable, and Jinja does not.
        environment.add_test("iterable", |value: &minijinja::Value| {
            !value.is_none() && value.try_iter().is_ok()
        });
        environment.add_filter("tojson", to_json);
        for (name, token) in
            settings.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token"))
        {
            environment.add_global(name.clone(), minijinja::Value::from(Serde(token)));
        }
        environment.add_template_owned("chat", without_generation_tags(&source)).map_err(failed)?;
        Ok(ChatTemplate {
            has_generation_prompt: source.contains("add_generation_prompt"),
            image_text: None,
            source,
            environment,
        })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn render(
        &self,
        turns: &[Turn],
        tools: &[Value],
        add_generation_prompt: bool,
    ) -> Result<String, Message> {
        let messages = match self.image_text {
            Some(_) => minijinja::Value::from(Serde(as_content_parts(turns))),
            None => minijinja::Value::from(Serde(turns)),
        };
        let context = BTreeMap::from([
            ("messages", messages),
            ("tools", minijinja::Value::from(Serde((!tools.is_empty()).then_some(tools)))),
            ("add_generation_prompt", add_generation_prompt.into()),
        ]);
        let text = self
            .environment
            .get_template("chat")
            .and_then(|template| template.render(context))
            .map_err(failed)?;
        Ok(self.image_text.iter().fold(text, |text, image| text.replacen(IMAGE_MARK, image, 1)))
    }

    /// Spells out as text the tools and calls that this template would leave out.
    pub fn adapt<'a>(&self, chat: &'a Chat) -> Cow<'a, Chat> {
        let mut chat = Cow::Borrowed(chat);
        if chat.turns.iter().any(|turn| !turn.tool_calls.is_empty())
            && !self.source.contains("tool_calls")
        {
            for turn in &mut chat.to_mut().turns {
                let calls = std::mem::take(&mut turn.tool_calls);
                append_lines(turn, calls.iter().map(|call| &call["function"]));
            }
        }
        if !chat.tools.is_empty() && !self.source.contains("tools") {
            let Chat { turns, tools } = chat.to_mut();
            if turns.first().is_none_or(|turn| turn.role != Role::System) {
                turns.insert(0, Turn::new(Role::System, "You can call these tools:"));
            }
            append_lines(&mut turns[0], std::mem::take(tools).iter());
        }
        chat
    }
}

/// Converts turns to the lists of content parts that a vision-language template takes. Data made
/// for LLaVA marks the image's place in its text; that mark is removed, as the template adds one.
fn as_content_parts(turns: &[Turn]) -> Vec<Value> {
    let first = turns.iter().position(|turn| turn.role == Role::User);
    let message = |(at, turn): (usize, &Turn)| {
        let mut text = turn.content.clone();
        while text.contains(IMAGE_MARK) {
            text = text.replace(IMAGE_MARK, "").trim().to_owned();
        }
        let image = (Some(at) == first).then(|| serde_json::json!({"type": "image"}));
        let content = Value::from_iter(
            image.into_iter().chain([serde_json::json!({"type": "text", "text": text})]),
        );
        serde_json::json!({"role": turn.role, "content": content})
    };
    turns.iter().enumerate().map(message).collect()
}

fn append_lines<'a>(turn: &mut Turn, values: impl Iterator<Item = &'a Value>) {
    for value in values {
        if !turn.content.is_empty() {
            turn.content.push('\n');
        }
        turn.content.push_str(&value.to_string());
    }
}

/// Returns Jinja that gives this system prompt to a chat that has none. A JSON string is a valid
/// Jinja literal.
fn default_system_turn(prompt: &str) -> String {
    format!(
        "{{%- if messages[0]['role'] != 'system' %}}\
         {{%- set messages = [{{'role': 'system', 'content': {}}}] + messages %}}{{%- endif %}}\n",
        Value::from(prompt)
    )
}

/// Replaces `{% generation %}`, transformers' own tag for masks, which renders its body unchanged.
fn without_generation_tags(source: &str) -> String {
    let mut source = source.to_owned();
    for opening in ["{% ", "{%- "] {
        source = source.replace(&format!("{opening}generation "), &format!("{opening}if true "));
        source = source.replace(&format!("{opening}endgeneration "), &format!("{opening}endif "));
    }
    source
}

/// Formats a value as Python's `json.dumps` does. Jinja's own `tojson` escapes characters for HTML,
/// which transformers turns off.
fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let pretty = serde_json::to_string_pretty(value)
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))?;
    // Strings hold no raw line break, so each line of the pretty form is one piece of structure.
    let lines = pretty.split('\n').map(|line| {
        (line.len() - line.trim_start_matches(' ').len(), line.trim_start_matches(' '))
    });
    Ok(match indent {
        Some(width) => lines
            .map(|(spaces, rest)| " ".repeat(spaces / 2 * width.min(16)) + rest)
            .collect::<Vec<_>>()
            .join("\n"),
        None => lines
            .map(|(_, rest)| if rest.ends_with(',') { format!("{rest} ") } else { rest.to_owned() })
            .collect(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(
        source: &str,
        system_prompt: Option<&str>,
        tools: &[Value],
    ) -> Result<String, Message> {
        let template =
            ChatTemplate::new(source.to_owned(), &json!({"bos_token": "<s>"}), system_prompt)?;
        template.render(&[Turn::new(Role::User, " hi ")], tools, false)
    }

    #[test]
    fn tojson_writes_what_python_does() {
        let tools = [json!({"z": "<中,>", "a": [1, {}]})];
        assert_eq!(
            render("{{ tools[0] | tojson }}", None, &tools).unwrap(),
            r#"{"z": "<中,>", "a": [1, {}]}"#
        );
        assert_eq!(
            render("{{ tools[0].a | tojson(indent=4) }}", None, &tools).unwrap(),
            "[\n    1,\n    {}\n]"
        );
    }

    #[test]
    fn a_system_prompt_stays_text() {
        let prompt = "say \"%}{{ 1 + 1 }}\" \\ 你好\n🙂";
        let source = "{{ bos_token }}{% for m in messages %}\
            {% generation %}{{ m.content.strip() }}|{% endgeneration %}{% endfor %}";
        assert_eq!(render(source, Some(prompt), &[]).unwrap(), format!("<s>{prompt}|hi|"));
    }

    #[test]
    fn a_system_turn_that_the_template_drops_joins_the_first_turn() {
        let source = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}\
            {{ tools is iterable and tools | length }}";
        assert!(render(source, Some("be kind"), &[]).unwrap().starts_with("be kind\n\n hi "));
    }

    #[test]
    fn a_templates_own_complaint_reaches_the_user() {
        let error = render("{{ raise_exception('roles must alternate') }}", None, &[]).unwrap_err();
        assert!(error.to_string().contains("roles must alternate"));
    }
}
