//! A job's chat template: the model's own, with the amendments that it needs to render the data.

mod amendment;
mod basics;
mod engine;
mod features;
pub mod probe;
mod python_json;
mod version_1;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;
use serde_json::{Value, json};

use super::Remark;
use crate::data::Turn;
use crate::model::vision::IMAGE_MARK;
use crate::params::{ReaderVersion, Values};
use crate::util::i18n::Message;
use amendment::Amendment;
use engine::Compiled;
pub use engine::Engine;
use features::Feature;
use probe::Probe;

/// The template for a model that has none. It uses only ordinary words and the end-of-text token
/// that pretraining taught the model.
pub const PLAIN: &str = "{{ bos_token }}{% for message in messages %}\
{{ '### ' + message.role | capitalize + ':\\n' + message.content }}\
{{ eos_token if message.role == 'assistant' else '\\n\\n' }}{% endfor %}\
{% if add_generation_prompt %}{{ '### Assistant:\\n' }}{% endif %}";

/// A set of features has one bit for each, in the order of `Feature::ALL`.
type FeatureSet = usize;

pub struct ChatTemplate {
    pub has_generation_prompt: bool,
    /// Whether a mark in a turn's text stands for an image, and is given to the template as a part.
    takes_images: bool,
    engine: Engine,
    /// This is the template with the amendments that every chat gets.
    core: String,
    core_remarks: Vec<Remark>,
    /// This goes around everything else, and so is saved with the trained model.
    system_prompt: Amendment,
    /// Each feature's amendment is looked for when a chat first has that feature.
    amendments: [OnceLock<Option<Amendment>>; Feature::ALL.len()],
    /// The template is compiled once for each set of amendments.
    compiled: [OnceLock<Result<Compiled, Message>>; 1 << Feature::ALL.len()],
    /// These are the features of the rows that have been tokenized.
    used: AtomicUsize,
}

/// A turn as transformers hands it to a template, with its reasoning under a second name.
#[derive(Serialize)]
struct Aliased<'a> {
    #[serde(flatten)]
    turn: &'a Turn,
    #[serde(skip_serializing_if = "Option::is_none")]
    thinking: Option<&'a Value>,
}

pub fn reasoning_of(turn: &Turn) -> Option<&str> {
    turn.extras.get("reasoning_content")?.as_str().filter(|text| !text.trim().is_empty())
}

impl ChatTemplate {
    /// Compiles a template. `stop_tokens` are those that the model's makers end generation on.
    pub fn new(
        source: String,
        engine: Engine,
        system_prompt: Option<&str>,
        stop_tokens: &[String],
    ) -> Result<ChatTemplate, Message> {
        let mut template = ChatTemplate::unamended(source, engine)?;
        if template.version() == ReaderVersion::V2 {
            template.amend_core(basics::content_as_parts);
            template.amend_core(basics::reply_after_prompt);
            template.amend_core(|core| basics::end_of_last_reply(core, stop_tokens));
        }
        template.amend_core(basics::system_into_first_turn);
        template.system_prompt = system_prompt.map(basics::default_system_turn).unwrap_or_default();
        Ok(template)
    }

    /// Compiles a vision-language model's template.
    pub fn with_images(
        source: String,
        engine: Engine,
        stop_tokens: &[String],
    ) -> Result<ChatTemplate, Message> {
        let template = match engine.version {
            ReaderVersion::V1 => ChatTemplate::unamended(source, engine)?,
            ReaderVersion::V2 => ChatTemplate::new(source, engine, None, stop_tokens)?,
        };
        Ok(ChatTemplate { takes_images: true, ..template })
    }

    fn unamended(source: String, engine: Engine) -> Result<ChatTemplate, Message> {
        // A syntax error is reported here, while its line number is still that of the user's text.
        engine.compile(&source)?;
        Ok(ChatTemplate {
            has_generation_prompt: source.contains("add_generation_prompt"),
            takes_images: false,
            engine,
            core: source,
            core_remarks: Vec::new(),
            system_prompt: Amendment::default(),
            amendments: Default::default(),
            compiled: Default::default(),
            used: AtomicUsize::new(0),
        })
    }

    fn amend_core(&mut self, find: impl FnOnce(&Probe) -> Option<Amendment>) {
        if let Some(amendment) = find(&Probe::new(&self.engine, &self.core)) {
            self.core = amendment.around(&self.core);
            self.core_remarks.extend(amendment.remark);
        }
    }

    pub fn version(&self) -> ReaderVersion {
        self.engine.version
    }

    /// Returns the amendments for these features, from the innermost outwards.
    fn amendments(&self, features: FeatureSet) -> impl Iterator<Item = &Amendment> {
        let find = |at: usize| match self.version() {
            ReaderVersion::V1 if self.takes_images => None,
            ReaderVersion::V1 => Feature::ALL[at].amend_as_version_1(&self.compose(0)),
            ReaderVersion::V2 => Feature::ALL[at].amend(&self.engine, &self.amended((1 << at) - 1)),
        };
        (0..Feature::ALL.len())
            .filter(move |at| features & (1 << at) != 0)
            .filter_map(move |at| self.amendments[at].get_or_init(|| find(at)).as_ref())
    }

    fn amended(&self, features: FeatureSet) -> String {
        self.amendments(features).fold(self.core.clone(), |source, outer| outer.around(&source))
    }

    fn compose(&self, features: FeatureSet) -> String {
        match self.version() {
            // Version 1 lists the tools first, after which a chat gets no default system prompt.
            ReaderVersion::V1 => self
                .amendments(features)
                .fold(self.system_prompt.around(&self.core), |source, outer| outer.around(&source)),
            ReaderVersion::V2 => self.system_prompt.around(&self.amended(features)),
        }
    }

    /// Notes that a row is this chat, and returns the remarks of the amendments that apply to it.
    pub fn record_use(&self, turns: &[Turn], tools: &[Value]) -> Vec<Remark> {
        let features = features_of(turns, tools);
        self.used.fetch_or(features, Ordering::Relaxed);
        let own = self.amendments(features).filter_map(|amendment| amendment.remark);
        self.core_remarks.iter().copied().chain(own).collect()
    }

    /// Returns the Jinja that renders every row that has been tokenized.
    pub fn source(&self) -> String {
        self.compose(self.used.load(Ordering::Relaxed))
    }

    pub fn render(
        &self,
        turns: &[Turn],
        tools: &[Value],
        add_generation_prompt: bool,
    ) -> Result<String, Message> {
        self.render_with(turns, tools, add_generation_prompt, &Values::new())
    }

    /// Renders with further variables, as transformers' `chat_template_kwargs` does.
    pub fn render_with(
        &self,
        turns: &[Turn],
        tools: &[Value],
        add_generation_prompt: bool,
        variables: &Values,
    ) -> Result<String, Message> {
        let compiled = |features: FeatureSet| {
            let compile = || self.engine.compile(&self.compose(features));
            self.compiled[features].get_or_init(compile).as_ref().map_err(Message::clone)
        };
        match self.version() {
            ReaderVersion::V1 if self.takes_images => compiled(0)?.render(
                version_1::with_one_image(turns),
                tools,
                add_generation_prompt,
                variables,
            ),
            ReaderVersion::V1 => {
                let (turns, tools) = version_1::spell_out(&self.compose(0), turns, tools);
                compiled(0)?.render(turns, tools, add_generation_prompt, variables)
            }
            ReaderVersion::V2 => {
                let messages =
                    Vec::from_iter(turns.iter().map(|turn| Aliased {
                        turn,
                        thinking: turn.extras.get("reasoning_content"),
                    }));
                let template = compiled(features_of(turns, tools))?;
                if self.takes_images {
                    let messages = Vec::from_iter(messages.iter().map(with_image_parts));
                    return template.render(messages, tools, add_generation_prompt, variables);
                }
                template.render(messages, tools, add_generation_prompt, variables)
            }
        }
    }
}

fn features_of(turns: &[Turn], tools: &[Value]) -> FeatureSet {
    let bit = |(at, feature): (usize, Feature)| usize::from(feature.is_in(turns, tools)) << at;
    Feature::ALL.into_iter().enumerate().map(bit).sum()
}

/// Writes a turn that has image marks as the list of content parts that a template takes.
fn with_image_parts(message: &Aliased) -> Value {
    let mut written = json!(message);
    if message.turn.image_marks() > 0 {
        let parts = message.turn.content.split(IMAGE_MARK).enumerate().flat_map(|(at, text)| {
            let image = (at > 0).then(|| json!({"type": "image"}));
            image
                .into_iter()
                .chain((!text.is_empty()).then(|| json!({"type": "text", "text": text})))
        });
        written["content"] = parts.collect();
    }
    written
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Role;

    fn render(source: &str, system_prompt: Option<&str>) -> Result<String, Message> {
        let now = jiff::ZonedDateTime::now();
        let engine = Engine::new(&json!({"bos_token": "<s>"}), now, ReaderVersion::V2);
        let template = ChatTemplate::new(source.to_owned(), engine, system_prompt, &[])?;
        template.render(&[Turn::new(Role::User, " hi ")], &[], false)
    }

    #[test]
    fn a_system_prompt_stays_text() {
        let prompt = "say \"%}{{ 1 + 1 }}\" \\ 你好\n🙂";
        let source = "{{ bos_token }}{% for m in messages %}\
            {% generation %}{{ m.content.strip() }}|{% endgeneration %}{% endfor %}";
        assert_eq!(render(source, Some(prompt)).unwrap(), format!("<s>{prompt}|hi|"));
    }

    #[test]
    fn a_system_turn_that_the_template_drops_joins_the_first_turn() {
        let source = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}\
            {{ tools is iterable and tools | length }}";
        assert!(render(source, Some("be kind")).unwrap().starts_with("be kind\n\n hi "));
    }

    #[test]
    fn a_templates_own_complaint_reaches_the_user() {
        let error = render("{{ raise_exception('roles must alternate') }}", None).unwrap_err();
        assert!(error.to_string().contains("roles must alternate"));
    }
}
