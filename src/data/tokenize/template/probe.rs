//! Finds out what a template does with each part of a chat, by rendering small chats of known texts.

use serde_json::{Value, json};

use super::engine::{Compiled, Engine};

// Each text is ASCII, which no template escapes, and is unlike anything in a template.
pub const SYSTEM: &str = "probe1system";
pub const QUESTION: &str = "probe2question";
pub const REASONING: &str = "probe3reasoning";
pub const ANSWER: &str = "probe4answer";
pub const FUNCTION: &str = "probe5function";
pub const ARGUMENT: &str = "probe6argument";
pub const RESULT: &str = "probe7result";
pub const DESCRIPTION: &str = "probe8description";

pub fn turn(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

pub fn question() -> Value {
    turn("user", QUESTION)
}

pub fn answer() -> Value {
    turn("assistant", ANSWER)
}

pub fn result() -> Value {
    turn("tool", RESULT)
}

/// Returns a reply that has nothing but a tool call.
pub fn call() -> Value {
    let function = json!({"name": FUNCTION, "arguments": {"x": ARGUMENT}});
    json!({"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": function}]})
}

/// Adds reasoning to a reply, under both of the names that transformers gives it.
pub fn reasoned(mut reply: Value) -> Value {
    reply["reasoning_content"] = REASONING.into();
    reply["thinking"] = REASONING.into();
    reply
}

pub fn tool() -> Value {
    let properties = json!({"x": {"type": "string", "description": "text"}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["x"]});
    let function = json!({"name": FUNCTION, "description": DESCRIPTION, "parameters": parameters});
    json!({"type": "function", "function": function})
}

/// A template on trial. A chat that it cannot render comes out empty.
pub struct Probe(Option<Compiled>);

impl Probe {
    pub fn new(engine: &Engine, source: &str) -> Probe {
        Probe(engine.compile(source).ok())
    }

    pub fn text(&self, messages: &[Value]) -> String {
        self.render(messages, &[], false)
    }

    pub fn prompt(&self, messages: &[Value]) -> String {
        self.render(messages, &[], true)
    }

    pub fn render(&self, messages: &[Value], tools: &[Value], is_prompt: bool) -> String {
        let rendered = self
            .0
            .as_ref()
            .map(|template| template.render(messages, tools, is_prompt, &Default::default()));
        rendered.and_then(Result::ok).unwrap_or_default()
    }

    /// Whether each of the texts is in the rendered chat.
    pub fn shows(&self, messages: &[Value], texts: &[&str]) -> bool {
        let rendered = self.text(messages);
        texts.iter().all(|text| rendered.contains(text))
    }
}

/// Returns the length in bytes of what two texts start with alike, short of a tag that they begin
/// alike and finish differently.
pub fn shared_start(left: &str, right: &str) -> usize {
    let shared = &left[..shared_bytes(left.chars(), right.chars())];
    let before_name = shared
        .trim_end_matches(|letter: char| letter.is_ascii_lowercase() || "/|｜▁_".contains(letter));
    let before_tag =
        before_name.strip_suffix('<').filter(|_| shared.len() < left.len().min(right.len()));
    before_tag.unwrap_or(shared).len()
}

pub fn shared_bytes(left: impl Iterator<Item = char>, right: impl Iterator<Item = char>) -> usize {
    left.zip(right).take_while(|(a, b)| a == b).map(|(shared, _)| shared.len_utf8()).sum()
}
