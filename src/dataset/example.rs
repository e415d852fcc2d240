//! A row as the task sees it: Alpaca, ShareGPT, messages and two-column rows all become a chat.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::columns::SYSTEMS;
use super::{Mapping, Record, cell, fold};
use crate::i18n::{Message, excerpt, list};
use crate::msg;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Example {
    Chat(Chat),
    /// A whole document.
    Text {
        text: String,
    },
    /// A piece of a text file, which runs on into the next.
    Line {
        text: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Chat {
    #[serde(rename = "messages")]
    pub turns: Vec<Turn>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Turn {
    pub role: Role,
    pub content: String,
    /// In OpenAI's shape, which chat templates expect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Value>,
    /// What some templates read besides: `reasoning_content`, `tool_call_id`, `name`.
    #[serde(flatten)]
    pub extras: Record,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

const EXTRAS: &[&str] = &["reasoning_content", "tool_call_id", "name"];

const ROLES: &[(&str, Role)] = &[
    ("system", Role::System),
    ("developer", Role::System),
    ("user", Role::User),
    ("human", Role::User),
    ("assistant", Role::Assistant),
    ("gpt", Role::Assistant),
    ("function_call", Role::Assistant),
    ("tool", Role::Tool),
    ("observation", Role::Tool),
];

impl Turn {
    pub fn new(role: Role, content: impl Into<String>) -> Turn {
        Turn { role, content: content.into(), tool_calls: Vec::new(), extras: Record::new() }
    }

    /// Whether there is anything in it to train on.
    pub fn is_reply(&self) -> bool {
        self.role == Role::Assistant && !(self.content.trim().is_empty() && self.tool_calls.is_empty())
    }
}

pub(super) fn read(record: &Record, mapping: &Mapping) -> Result<Example, Message> {
    let column = &mapping.text_column;
    let last = required(record, column)?;
    if mapping.text_only {
        return whole_text(text(last, column)?);
    }
    let mut turns = Vec::new();
    if let Some(prompt_column) = &mapping.prompt_text_column {
        turns.extend(history(record)?);
        turns.extend(prompt(record, prompt_column, mapping.input_column.as_deref())?);
        match last {
            Value::Array(messages) => turns.extend(read_messages(messages, column)?),
            reply => turns.push(Turn::new(Role::Assistant, text(reply, column)?)),
        }
    } else {
        match &*structured(last) {
            Value::Array(messages) if last.is_array() || messages.first().is_some_and(Value::is_object) => {
                turns.extend(read_messages(messages, column)?);
            }
            Value::String(broken)
                if broken.trim_start().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{')) =>
            {
                return Err(msg!("row-field-not-list", field = column, value = excerpt(broken)));
            }
            _ => return whole_text(text(last, column)?),
        }
    }
    let system_column = SYSTEMS.iter().find(|column| cell(record, column).is_some());
    let system = system_column.map_or(Ok(String::new()), |column| optional_text(record, column))?;
    if !system.is_empty() && turns.first().is_none_or(|turn| turn.role != Role::System) {
        turns.insert(0, Turn::new(Role::System, system));
    }
    if !turns.iter().any(Turn::is_reply) {
        return Err(msg!("row-no-reply"));
    }
    Ok(Example::Chat(Chat { turns, tools: optional_list(record, "tools")? }))
}

fn whole_text(text: String) -> Result<Example, Message> {
    if text.trim().is_empty() { Err(msg!("row-no-text")) } else { Ok(Example::Text { text }) }
}

fn required<'a>(record: &'a Record, column: &str) -> Result<&'a Value, Message> {
    cell(record, column).ok_or_else(|| msg!("row-field-missing", field = column))
}

/// A list or an object, also where a cell holds it as JSON text.
fn structured(value: &Value) -> Cow<'_, Value> {
    let json = value.as_str().filter(|text| text.trim_start().starts_with(['[', '{']));
    json.and_then(|json| serde_json::from_str(json).ok()).map_or(Cow::Borrowed(value), Cow::Owned)
}

fn text(value: &Value, field: &str) -> Result<String, Message> {
    let not_text = || msg!("row-field-not-text", field = field, value = excerpt(&value.to_string()));
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        // OpenAI's content parts.
        Value::Array(parts) => parts.iter().map(|part| part["text"].as_str().ok_or_else(not_text)).collect(),
        Value::Null | Value::Object(_) => Err(not_text()),
    }
}

fn optional_text(record: &Record, column: &str) -> Result<String, Message> {
    cell(record, column).map_or(Ok(String::new()), |value| text(value, column))
}

fn optional_list(record: &Record, column: &str) -> Result<Vec<Value>, Message> {
    match cell(record, column).map(|value| structured(value).into_owned()) {
        None => Ok(Vec::new()),
        Some(Value::String(blank)) if blank.trim().is_empty() => Ok(Vec::new()),
        Some(Value::Array(items)) => Ok(items),
        Some(other) => Err(msg!("row-field-not-list", field = column, value = excerpt(&other.to_string()))),
    }
}

fn prompt(record: &Record, column: &str, input_column: Option<&str>) -> Result<Vec<Turn>, Message> {
    let asked = required(record, column)?;
    if let Value::Array(messages) = asked {
        return read_messages(messages, column);
    }
    let input = input_column.map_or(Ok(String::new()), |column| optional_text(record, column))?;
    let parts: Vec<String> = [text(asked, column)?, input].into_iter().filter(|part| !part.is_empty()).collect();
    Ok(vec![Turn::new(Role::User, parts.join("\n"))])
}

fn history(record: &Record) -> Result<Vec<Turn>, Message> {
    let mut turns = Vec::new();
    for exchange in optional_list(record, "history")? {
        let Some([asked, replied]) = exchange.as_array().map(Vec::as_slice) else {
            return Err(msg!("row-bad-history", value = excerpt(&exchange.to_string())));
        };
        turns.push(Turn::new(Role::User, text(asked, "history")?));
        turns.push(Turn::new(Role::Assistant, text(replied, "history")?));
    }
    Ok(turns)
}

fn read_messages(messages: &[Value], column: &str) -> Result<Vec<Turn>, Message> {
    messages.iter().enumerate().map(|(index, message)| read_message(message, &format!("{column}[{index}]"))).collect()
}

fn read_message(message: &Value, place: &str) -> Result<Turn, Message> {
    let message = message.as_object().ok_or_else(|| msg!("row-bad-message", field = place))?;
    let (role_key, text_key) = if cell(message, "from").is_some() { ("from", "value") } else { ("role", "content") };
    let (role_field, text_field) = (format!("{place}.{role_key}"), format!("{place}.{text_key}"));

    let role = cell(message, role_key).ok_or_else(|| msg!("row-bad-message", field = place))?;
    let role_name = fold(&text(role, &role_field)?);
    let Some(&(_, role)) = ROLES.iter().find(|(name, _)| *name == role_name) else {
        let allowed = list(ROLES.iter().map(|(name, _)| name));
        return Err(msg!("row-bad-role", field = role_field, value = excerpt(&role_name), allowed = allowed));
    };
    let mut calls = optional_list(message, "tool_calls")?;
    let content = match cell(message, text_key) {
        Some(value) if role_name == "function_call" => {
            match structured(value).into_owned() {
                Value::Array(several) => calls.extend(several),
                one => calls.push(one),
            }
            String::new()
        }
        Some(value) => text(value, &text_field)?,
        None if calls.is_empty() => return Err(msg!("row-field-missing", field = text_field)),
        None => String::new(),
    };
    let tool_calls = calls.iter().map(|call| tool_call(call, place)).collect::<Result<_, _>>()?;
    let extra = |name: &&str| Some(((*name).to_owned(), cell(message, name)?.clone()));
    Ok(Turn { role, content, tool_calls, extras: EXTRAS.iter().filter_map(extra).collect() })
}

fn tool_call(call: &Value, place: &str) -> Result<Value, Message> {
    let function = call.get("function").unwrap_or(call);
    let name = function["name"].as_str().ok_or_else(|| msg!("row-bad-tool-call", field = place))?;
    let mut shaped =
        json!({"type": "function", "function": {"name": name, "arguments": structured(&function["arguments"])}});
    if let Some(id) = call.get("id") {
        shaped["id"] = id.clone();
    }
    Ok(shaped)
}
