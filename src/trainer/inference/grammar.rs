//! Writes the grammars, in llguidance's dialect of Lark, that hold a reply to a JSON Schema or to a call.

use nibble::data::tokenize::ChatTokenizer;
use nibble::data::tokenize::reply_format::{CallFormat, Syntax, function_of, name_of};
use nibble::util::i18n::Message;
use serde_json::{Value, json};

/// Allows one space at most between JSON's tokens, since a small model may otherwise write only spaces.
fn json_of(schema: &Value) -> String {
    let mut schema = if schema.is_object() { schema.clone() } else { json!({"type": "object"}) };
    schema["x-guidance"] = json!({
        "whitespace_flexible": false,
        "item_separator": ", ?",
        "key_separator": ": ?",
    });
    format!("%json {schema}")
}

pub fn for_schema(schema: &Value) -> String {
    format!("start: {}", json_of(schema))
}

/// Writes a text as a sequence of strings and special tokens.
fn literal(text: &str, tokenizer: &ChatTokenizer) -> Result<String, Message> {
    let mut parts = Vec::new();
    let mut specials = tokenizer.special_pattern().find_iter(text);
    for plain in tokenizer.special_pattern().split(text) {
        parts.extend((!plain.is_empty()).then(|| json!(plain).to_string()));
        let ids = specials.next().map(|token| tokenizer.ids(token.as_str())).transpose()?;
        parts.extend(ids.into_iter().flatten().map(|id| format!("<[{id}]>")));
    }
    Ok(parts.join(" "))
}

/// Returns the text with which a reply must start to call one of `tools`, and the grammar for the rest.
/// Arguments that are not JSON have no grammar.
pub fn for_call(
    format: &CallFormat,
    tools: &[&Value],
    tokenizer: &ChatTokenizer,
) -> Result<(String, Option<String>), Message> {
    let opening = format.opening.clone();
    match (&format.syntax, tools) {
        (Syntax::Json, _) => {}
        (Syntax::Quoted(_) | Syntax::Tagged { .. }, [only]) => {
            return Ok((opening + name_of(only), None));
        }
        (Syntax::Quoted(_) | Syntax::Tagged { .. }, _) => return Ok((opening, None)),
    }
    let mut rules = Vec::new();
    for (at, tool) in tools.iter().enumerate() {
        let start = literal(&format!("{}{}", name_of(tool), format.after_name), tokenizer)?;
        let mut parameters = Some(function_of(tool)["parameters"].clone())
            .filter(Value::is_object)
            .unwrap_or(json!({}));
        parameters["type"] = "object".into();
        if parameters["additionalProperties"].is_null() {
            parameters["additionalProperties"] = false.into();
        }
        rules.push(format!(
            "call_{at}: {start} arguments_{at}\narguments_{at}: {}",
            json_of(&parameters)
        ));
    }
    let calls = Vec::from_iter((0..tools.len()).map(|at| format!("call_{at}")));
    Ok((opening, Some(format!("start: {}\n{}", calls.join(" | "), rules.join("\n")))))
}
