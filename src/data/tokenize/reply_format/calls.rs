//! Learns from a rendered probe how a template writes tool calls, and parses calls of that form.
//!
//! Every known form is an opening, the tool's name, and its arguments in one of three syntaxes.

use serde_json::{Value, json};

use super::loose::{self, Match};
use crate::data::tokenize::template::probe::{FUNCTION, shared_bytes};

pub const OTHER_FUNCTION: &str = "probe9other";
const KEYS: [&str; 2] = ["probeakey", "probebkey"];
const VALUES: [&str; 2] = ["probeavalue", "probebvalue"];
/// The arguments begin within this many bytes of the name.
const MAX_GAP: usize = 100;

#[derive(Debug)]
pub enum Syntax {
    Json,
    /// The arguments are like JSON, with bare keys and with strings between two of these marks.
    Quoted(String),
    /// Each value stands between tags, and is JSON unless its parameter is a string.
    Tagged {
        before_value: String,
        after_value: String,
        before_next_key: String,
    },
}

#[derive(Debug)]
pub struct CallFormat {
    /// This leads from the start of a reply to the first tool's name.
    pub opening: String,
    /// This is the end of the opening, which precedes a later call's name too.
    lead: String,
    /// This leads from a name to its arguments' brace, or to their first key.
    pub after_name: String,
    pub syntax: Syntax,
    /// This follows the last call's arguments.
    pub closing: String,
    /// This leads from one call's arguments to the next name, if a reply can have several calls.
    pub between: Option<String>,
}

pub fn probe_arguments() -> Value {
    json!({KEYS[0]: VALUES[0], KEYS[1]: VALUES[1]})
}

/// Parses the JSON value that a text starts with, and returns it with the rest of the text.
fn leading_json(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, &text[values.byte_offset()..]))
}

/// Parses an object of [`Syntax::Quoted`] by writing it as JSON.
fn leading_quoted<'t>(mut text: &'t str, quote: &str) -> Option<(Value, &'t str)> {
    let mut written = String::new();
    let mut depth = 0;
    while written.is_empty() || depth > 0 {
        text = text.trim_start();
        let word = text.find(|c| "{}[],:".contains(c))?;
        if let Some(rest) = text.strip_prefix(quote) {
            let (string, rest) = rest.split_once(quote)?;
            written += &json!(string).to_string();
            text = rest;
        } else if word > 0 {
            let (word, rest) = text.split_at(word);
            written += &if rest.starts_with(':') {
                json!(word.trim()).to_string()
            } else {
                word.to_owned()
            };
            text = rest;
        } else {
            let (sign, rest) = text.split_at(1);
            depth += i32::from("{[".contains(sign)) - i32::from("}]".contains(sign));
            written += sign;
            text = rest;
        }
    }
    Some((serde_json::from_str(&written).ok()?, text))
}

/// Returns a tool's `name`, `description` and `parameters`, with or without OpenAI's wrapper.
pub fn function_of(tool: &Value) -> &Value {
    tool.get("function").unwrap_or(tool)
}

fn allows_string(schema: &Value) -> bool {
    let items = |key: &str| schema[key].as_array().into_iter().flatten();
    schema["type"] == "string"
        || items("type").any(|own| own == "string")
        || items("anyOf").any(allows_string)
}

fn typed_value(text: &str, schema: &Value) -> Value {
    match text.trim() {
        _ if schema["type"] == "string" => text.into(),
        "null" | "None" if allows_string(schema) => Value::Null,
        _ if allows_string(schema) => text.into(),
        "True" => true.into(),
        "False" => false.into(),
        other => serde_json::from_str(other).unwrap_or_else(|_| text.into()),
    }
}

impl CallFormat {
    /// `one` is a reply that calls [`FUNCTION`] with the probe's arguments, and `two` one that goes on to
    /// call [`OTHER_FUNCTION`]. Neither has its stop token.
    pub fn learn(one: &str, two: &str) -> Option<CallFormat> {
        let (opening, rest) =
            one.split_once(FUNCTION).filter(|(opening, _)| !opening.trim().is_empty())?;
        let (before_key, after_key) = rest.split_once(KEYS[0])?;
        let (before_value, after_value) = after_key.split_once(VALUES[0])?;
        let (between_pairs, _) = after_value.split_once(KEYS[1])?;
        let (_, after_values) = after_value.split_once(VALUES[1])?;
        let quote = before_value.trim_start_matches([':', ' ']);
        let in_braces = before_key.rfind('{').and_then(|brace| {
            let is_probe = |(arguments, _): &(Value, &str)| *arguments == probe_arguments();
            let as_json =
                leading_json(&rest[brace..]).filter(is_probe).map(|(_, end)| (Syntax::Json, end));
            let as_quoted = || {
                let found =
                    leading_quoted(&rest[brace..], Some(quote).filter(|quote| !quote.is_empty())?);
                found.filter(is_probe).map(|(_, end)| (Syntax::Quoted(quote.to_owned()), end))
            };
            as_json.or_else(as_quoted).map(|(syntax, closing)| (&rest[..brace], syntax, closing))
        });
        let (after_name, syntax, closing) = in_braces.or_else(|| {
            let end = shared_bytes(between_pairs.chars(), after_values.chars());
            let syntax = Syntax::Tagged {
                before_value: before_value.to_owned(),
                after_value: between_pairs[..end].to_owned(),
                before_next_key: between_pairs.to_owned(),
            };
            between_pairs[..end].contains('<').then_some((before_key, syntax, after_values))
        })?;
        let between = two
            .split_once(OTHER_FUNCTION)
            .and_then(|(first, _)| first.get(one.len() - closing.len()..));
        let shared =
            between.map_or(0, |text| shared_bytes(opening.chars().rev(), text.chars().rev()));
        let lead = Some(&opening[opening.len() - shared..]).filter(|lead| !lead.trim().is_empty());
        Some(CallFormat {
            opening: opening.to_owned(),
            lead: lead.unwrap_or(opening).to_owned(),
            after_name: after_name.to_owned(),
            syntax,
            closing: closing.to_owned(),
            between: between.map(str::to_owned),
        })
    }

    /// Matches the start of a call to one of the tools, and gives the text from its name on. A text that
    /// names no such tool is no call, since a reply may well be JSON with a `name`.
    pub fn match_start<'t>(&self, text: &'t str, tools: &[Value]) -> Match<'t> {
        let matches = [&self.opening, &self.lead].map(|marker| match loose::strip(text, marker) {
            Match::Whole(rest) => match rest.trim_start() {
                rest if tool_at(rest, tools).is_some() => Match::Whole(rest),
                rest if tools.iter().any(|tool| name_of(tool).starts_with(rest)) => Match::Partial,
                _ => Match::No,
            },
            other => other,
        });
        matches.into_iter().find(|found| *found != Match::No).unwrap_or(Match::No)
    }

    /// Parses a call from its name on, and returns it with the rest of the text.
    pub fn parse<'t>(&self, text: &'t str, tools: &[Value]) -> Option<(Value, &'t str)> {
        let tool = tool_at(text, tools)?;
        let rest = &text[name_of(tool).len()..];
        let from_brace = || rest.find('{').filter(|&at| at <= MAX_GAP).map(|at| &rest[at..]);
        let (arguments, rest) = match &self.syntax {
            Syntax::Json => leading_json(from_brace()?)?,
            Syntax::Quoted(quote) => leading_quoted(from_brace()?, quote)?,
            Syntax::Tagged { before_value, after_value, before_next_key } => {
                let properties = &function_of(tool)["parameters"]["properties"];
                let mut arguments = json!({});
                let (mut rest, mut next) = (rest, loose::after(rest, &self.after_name));
                while let Some(pair) = next {
                    let (at, Match::Whole(value)) =
                        loose::find(pair, |own| loose::strip(own, before_value))
                    else {
                        return None;
                    };
                    // Only the template's own white space is cut from a value.
                    let value = value
                        .strip_prefix(&before_value[before_value.trim_end().len()..])
                        .unwrap_or(value);
                    let key = pair[..at].trim();
                    let (text, after) = value.split_at(value.find(after_value.trim_end())?);
                    arguments[key] = typed_value(text, &properties[key]);
                    (rest, next) = (after, loose::after(after, before_next_key));
                }
                // A call that was cut short between two parameters lacks its last tag.
                let last_tag =
                    self.closing.rfind('<').map_or("", |at| self.closing[at..].trim_end());
                rest.contains(last_tag).then_some((arguments, rest))?
            }
        };
        Some((json!({"name": name_of(tool), "arguments": arguments}), rest))
    }
}

pub fn name_of(tool: &Value) -> &str {
    function_of(tool)["name"].as_str().unwrap_or_default()
}

/// Returns the tool with the longest name that the text starts with as a whole word.
fn tool_at<'a>(text: &str, tools: &'a [Value]) -> Option<&'a Value> {
    let is_named = |tool: &&Value| {
        let rest = text.strip_prefix(name_of(tool)).filter(|_| !name_of(tool).is_empty());
        rest.is_some_and(|rest| {
            rest.starts_with(|c: char| !c.is_alphanumeric() && !"_-.".contains(c))
        })
    };
    tools.iter().filter(is_named).max_by_key(|tool| name_of(tool).len())
}
