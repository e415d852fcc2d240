//! Splits a generated reply into its reasoning, its content and its tool calls.
//!
//! The markers are found by rendering probes with the model's chat template, so a reply is read in the
//! form that it was trained in, and no model needs a parser of its own.

mod calls;
mod loose;

use serde_json::{Value, json};

use super::template::ChatTemplate;
use super::template::probe::{self, ANSWER, FUNCTION, QUESTION, REASONING, shared_start};
use crate::data::{Role, Turn};
pub use calls::{CallFormat, Syntax, function_of, name_of};
use loose::Match;

#[derive(Debug, Default)]
pub struct ReplyFormat {
    /// These are the markers that open and close the reasoning.
    reasoning: Option<[String; 2]>,
    /// This comes before a reply's content, as the name of its channel does in gpt-oss.
    before_content: String,
    /// A pretrained gpt-oss names this channel before a call, where its template names it after the tool.
    before_call: String,
    pub calls: Option<CallFormat>,
}

#[derive(Debug, Default, PartialEq)]
pub struct ReplyParts {
    pub reasoning: String,
    pub content: String,
    pub calls: Vec<Value>,
}

impl ReplyFormat {
    pub(super) fn of(template: &ChatTemplate, stop_tokens: &[String]) -> ReplyFormat {
        let question = [Turn::new(Role::User, QUESTION)];
        // This returns a rendered chat, cut where its generation prompt ends.
        let render = |reply: Turn, tools: &[Value]| {
            let prompt = template.render(&question, tools, true).unwrap_or_default();
            let mut text =
                template.render(&[question[0].clone(), reply], tools, false).unwrap_or_default();
            let reply = text.split_off(shared_start(&text, &prompt));
            (text, reply)
        };
        let mut reasoned = Turn::new(Role::Assistant, ANSWER);
        let plain = render(reasoned.clone(), &[]).1;
        reasoned.extras.insert("reasoning_content".to_owned(), REASONING.into());
        let (prompt, mut reply) = render(reasoned.clone(), &[]);
        let call = |name: &str| json!({"type": "function", "function": {"name": name, "arguments": calls::probe_arguments()}});
        let calling_turn = |names: &[&str]| Turn {
            tool_calls: names.iter().copied().map(call).collect(),
            ..Turn::new(Role::Assistant, "")
        };
        if !reply.contains(REASONING) {
            // Some templates write reasoning only before a call, which then stands in for the answer.
            let bare = render(calling_turn(&[FUNCTION]), &[probe::tool()]).1;
            let turn = Turn { extras: reasoned.extras, ..calling_turn(&[FUNCTION]) };
            reply = render(turn, &[probe::tool()]).1.replace(&bare, ANSWER);
        }
        let mut format = ReplyFormat::default();
        format.learn_reasoning(
            &prompt,
            &reply,
            plain.split_once(ANSWER).map_or("", |(before, _)| before),
        );

        let calling = |names: &[&str]| {
            let reply = render(calling_turn(names), &[probe::tool()]).1;
            // A template may put an empty reasoning before the call.
            let closing =
                format.reasoning.as_ref().and_then(|[_, closing]| reply.split_once(closing));
            let reply = closing.map_or(&*reply, |(_, after)| after.trim_start());
            let end = stop_tokens.iter().filter_map(|stop| reply.find(stop)).min();
            reply[..end.unwrap_or(reply.len())].to_owned()
        };
        format.calls =
            CallFormat::learn(&calling(&[FUNCTION]), &calling(&[FUNCTION, calls::OTHER_FUNCTION]));
        let channel_token = format.before_content.split_inclusive('>').next();
        let after_name = format.calls.as_ref().and_then(|own| own.after_name.split(' ').next());
        let before_call =
            after_name.filter(|own| channel_token.is_some_and(|token| own.starts_with(token)));
        format.before_call = before_call.unwrap_or_default().to_owned();
        format
    }

    /// `reply` has reasoning and an answer, and `before_plain` precedes the answer of one without reasoning.
    fn learn_reasoning(&mut self, prompt: &str, reply: &str, before_plain: &str) {
        let Some((opening, rest)) = reply.split_once(REASONING) else { return };
        let Some((closing, _)) = rest.split_once(ANSWER) else { return };
        // Some generation prompts open the reasoning themselves.
        let opening = match opening.trim() {
            "" => prompt.rfind(['<', '[']).map_or("", |at| prompt[at..].trim()),
            own => own,
        };
        let (mut closing, before_plain) = (closing.trim(), before_plain.trim());
        if let Some(own) = closing.strip_suffix(before_plain).filter(|own| !own.is_empty()) {
            closing = own;
            before_plain.clone_into(&mut self.before_content);
        }
        if !opening.is_empty() && !closing.is_empty() {
            self.reasoning = Some([opening.to_owned(), closing.to_owned()]);
        }
    }

    /// Whether a reply to this prompt begins inside its reasoning.
    pub fn opens_reasoning(&self, prompt: &str) -> bool {
        self.reasoning.as_ref().is_some_and(|[opening, _]| prompt.trim_end().ends_with(opening))
    }

    /// Returns what must follow a prompt for the reply to begin with its content, or with a tool call.
    pub fn skip_reasoning(&self, prompt: &str, is_call: bool) -> String {
        let closing = self.reasoning.iter().filter(|_| self.opens_reasoning(prompt));
        let closing = String::from_iter(closing.map(|[_, closing]| format!("\n{closing}\n\n")));
        closing + if is_call { "" } else { &self.before_content }
    }

    /// Splits a reply whose special tokens are written out. While it is not `is_whole`, whatever may yet
    /// turn out to be a marker or a call is left out, so each part only grows as the reply does.
    pub fn split(
        &self,
        mut text: &str,
        in_reasoning: bool,
        tools: &[Value],
        is_whole: bool,
    ) -> ReplyParts {
        let mut parts = ReplyParts::default();
        if let Some([opening, closing]) = &self.reasoning {
            let reasoning = match loose::strip(text, opening) {
                Match::Whole(rest) => Some(rest),
                Match::Partial if !is_whole => return parts,
                Match::Partial | Match::No => in_reasoning.then_some(text),
            };
            if let Some(reasoning) = reasoning.map(str::trim_start) {
                let (at, found) = loose::find(reasoning, |rest| loose::strip(rest, closing));
                let is_closed = matches!(found, Match::Whole(_));
                parts.reasoning =
                    if is_whole && !is_closed { reasoning } else { &reasoning[..at] }.to_owned();
                let Match::Whole(rest) = found else { return parts };
                text = rest.trim_start();
            }
        }
        for channel in [&self.before_content, &self.before_call] {
            match loose::strip(text, channel) {
                Match::Whole(rest) => text = rest,
                Match::Partial if !is_whole => return parts,
                Match::Partial | Match::No => {}
            }
        }
        let Some(format) = self.calls.as_ref().filter(|_| !tools.is_empty()) else {
            return ReplyParts { content: text.to_owned(), ..parts };
        };
        let next_call = |text| loose::find(text, |rest| format.match_start(rest, tools));
        let (start, mut found) = next_call(text);
        parts.content = text[..start].to_owned();
        if !is_whole {
            return parts;
        }
        let mut rest = &text[start..];
        while let Match::Whole(from_name) = found
            && let Some((call, after)) = format.parse(from_name, tools)
        {
            parts.calls.push(call);
            (rest, found) = (after, next_call(after).1);
        }
        // What is no call stays in the content, such as a call that was cut short.
        match loose::after(rest, &format.closing) {
            _ if parts.calls.is_empty() => parts.content += rest,
            Some(after) => parts.content += after.trim_end(),
            None => {}
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::tokenize::template::Engine;
    use crate::params::ReaderVersion;

    /// Makes a template whose `call` is Jinja that writes the tool call `f`.
    fn template(call: &str, prompt_end: &str) -> ChatTemplate {
        let source = format!(
            "{{% for t in tools or [] %}}{{{{ t | tojson }}}}{{% endfor %}}{{% for m in messages %}}<|{{{{ m.role }}}}|>\
             {{% if m.role == 'assistant' and (m.reasoning_content or '{prompt_end}') %}}<think>{{{{ m.reasoning_content }}}}</think>{{% endif %}}\
             {{{{ m.content or '' }}}}{{% for c in m.tool_calls or [] %}}{{% set f = c.function %}}{call}{{% endfor %}}<|end|>\
             {{% endfor %}}{{% if add_generation_prompt %}}<|assistant|>{prompt_end}{{% endif %}}"
        );
        let engine = Engine::new(&json!({}), jiff::ZonedDateTime::now(), ReaderVersion::V2);
        ChatTemplate::new(source, engine, None, &["<|end|>".to_owned()]).unwrap()
    }

    const CALLS: [&str; 6] = [
        "<call>\n{\"name\": \"{{ f.name }}\", \"arguments\": {{ f.arguments | tojson }}}\n</call>",
        "[CALL]{{ f.name }}[ARGS]{{ f.arguments | tojson }}",
        "<call>\n<function={{ f.name }}>\n{% for k, v in f.arguments.items() %}<parameter={{ k }}>\n\
         {{ v if v is string else v | tojson }}\n</parameter>\n{% endfor %}</function>\n</call>",
        "<call>{{ f.name }}{% for k, v in f.arguments.items() %}<key>{{ k }}</key><value>\
         {{ v if v is string else v | tojson }}</value>{% endfor %}</call>",
        "<call>call:{{ f.name }}{{ '{' }}{% for k, v in f.arguments.items() %}{{ k }}:\
         {{ '<q>' + v + '<q>' if v is string else v | tojson }}{{ '' if loop.last else ',' }}{% endfor %}}</call>",
        // A template that drops calls is amended to write them as JSON.
        "",
    ];

    #[test]
    fn a_rendered_reply_splits_into_what_it_was_made_of_and_streams_to_the_same() {
        let tool = |name| json!({"name": name, "parameters": {"properties": {"code": {"type": "string"}}}});
        let tools = [tool("get"), tool("get_time")];
        let calls = [
            json!({"name": "get_time", "arguments": {"city": "北京, {a}", "code": "12", "days": [1, 2.5]}}),
            json!({"name": "get", "arguments": {}}),
        ];
        for (call, prompt_end) in CALLS.into_iter().flat_map(|call| [(call, ""), (call, "<think>")])
        {
            let template = template(call, prompt_end);
            let format = ReplyFormat::of(&template, &["<|end|>".to_owned()]);
            let mut turn = Turn::new(Role::Assistant, "One {moment} <now>.");
            turn.tool_calls =
                calls.iter().map(|call| json!({"type": "function", "function": call})).collect();
            turn.extras.insert("reasoning_content".into(), "A <b> tool.".into());
            let turns = [Turn::new(Role::User, "When?"), turn];
            let prompt = template.render(&turns[..1], &tools, true).unwrap();
            let whole = template.render(&turns, &tools, false).unwrap();
            let text = whole.strip_prefix(&prompt).unwrap().strip_suffix("<|end|>").unwrap();

            let split = |text, is_whole| {
                format.split(text, format.opens_reasoning(&prompt), &tools, is_whole)
            };
            let parts = split(text, true);
            let expected = ReplyParts {
                reasoning: "A <b> tool.".into(),
                content: turns[1].content.clone(),
                calls: calls.to_vec(),
            };
            assert_eq!(parts, expected, "{text}\n{format:?}");
            for (end, _) in text.char_indices() {
                let so_far = split(&text[..end], false);
                assert!(
                    parts.content.starts_with(&so_far.content)
                        && parts.reasoning.starts_with(&so_far.reasoning),
                    "{}",
                    &text[..end]
                );
            }
        }
    }

    /// Learns the format of a template whose `reply` is Jinja that writes the assistant's turn `m`, and its call `f`.
    fn format_of(reply: &str) -> ReplyFormat {
        let source = [
            "{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{% for m in messages %}<|{{ m.role }}|>",
            "{% if m.role == 'assistant' %}{% set f = m.tool_calls[0].function if m.tool_calls else none %}",
            reply,
            "{% else %}{{ m.content }}{% endif %}<|stop|>{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}",
        ];
        let engine = Engine::new(&json!({}), jiff::ZonedDateTime::now(), ReaderVersion::V2);
        let stop = ["<|stop|>".to_owned()];
        ReplyFormat::of(&ChatTemplate::new(source.concat(), engine, None, &stop).unwrap(), &stop)
    }

    #[test]
    fn a_call_may_name_its_channel_first_though_its_template_does_not() {
        let format = format_of(
            "{% if m.reasoning_content %}<|ch|>analysis<|m|>{{ m.reasoning_content }}<|e|><|assistant|>{% endif %}\
         {% if f %} to={{ f.name }}<|ch|>commentary json<|m|>{{ f.arguments | tojson }}\
         {% else %}<|ch|>final<|m|>{{ m.content }}{% endif %}",
        );
        let parts = format.split(
            "<|ch|>commentary to=get json<|m|>{}",
            false,
            &[json!({"name": "get"})],
            true,
        );
        assert_eq!(
            parts,
            ReplyParts {
                calls: vec![json!({"name": "get", "arguments": {}})],
                ..ReplyParts::default()
            }
        );
    }

    #[test]
    fn reasoning_is_separated_though_its_template_writes_it_only_before_a_call() {
        let format = format_of(
            "{% if f and m.reasoning_content %}<|t|>{{ m.reasoning_content }}<|/t|>{% endif %}\
         {% if f %}[CALL]{{ f.name }}{{ f.arguments | tojson }}{% endif %}{{ m.content or '' }}",
        );
        let parts = format.split("<|t|>Hm.<|/t|>So.", false, &[], true);
        assert_eq!([parts.reasoning, parts.content], ["Hm.", "So."]);
    }

    #[test]
    fn a_tagged_call_keeps_an_optional_string_and_is_no_call_if_it_is_cut_short() {
        let format = ReplyFormat::of(&template(CALLS[3], ""), &["<|end|>".to_owned()]);
        let optional = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
        let tools = [json!({"name": "get", "parameters": {"properties": {"zip": optional}}})];
        let text = "<call>get<key>zip</key><value>123</value></call>";
        assert_eq!(
            format.split(text, false, &tools, true).calls,
            [json!({"name": "get", "arguments": {"zip": "123"}})]
        );
        assert!(
            format.split(text.trim_end_matches("</call>"), false, &tools, true).calls.is_empty()
        );
    }

    #[test]
    fn json_that_calls_no_tool_and_a_call_that_is_cut_short_stay_content() {
        let format = ReplyFormat::of(&template("", ""), &["<|end|>".to_owned()]);
        for text in
            [r#"{"name":"getter","arguments":{}} "#, r#"Well {"name":"get","arguments":{"a":"#]
        {
            let parts = format.split(text, false, &[json!({"name": "get"})], true);
            assert_eq!(parts, ReplyParts { content: text.to_owned(), ..ReplyParts::default() });
        }
    }
}
