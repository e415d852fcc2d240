//! Converts Alpaca, ShareGPT, OpenAI messages and two-column rows into chats.

use serde::Serialize;
use serde_json::{Value, json};

use super::cell::{self, filled_text, optional_list, optional_text, required, structured, text};
use super::chat_columns::{SYSTEMS, inputs_after};
use super::{Example, Fields, Mapping};
use crate::data::formats::Record;
use crate::msg;
use crate::params::columns::fold;
use crate::util::i18n::{Message, excerpt, list};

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
    /// The tool calls, in OpenAI's shape, which chat templates expect.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<Value>,
    /// The other fields that some templates read: `reasoning_content`, `tool_call_id` and `name`.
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

    /// Whether this is an assistant's turn with something in it to train on.
    pub fn is_reply(&self) -> bool {
        self.role == Role::Assistant
            && !(self.content.trim().is_empty() && self.tool_calls.is_empty())
    }
}

impl Chat {
    /// Builds a chat from messages in OpenAI's shape.
    pub fn of_messages(messages: &[Value]) -> Result<Chat, Message> {
        read_messages(messages, "messages").map(Chat::of_turns)
    }

    /// Builds a chat from a row of the `vlm` task. A caption has no prompt, and a question has no
    /// reply.
    pub fn about_image(Fields { values, .. }: &Fields) -> Chat {
        let text = |key: &str| values.get(key).and_then(Value::as_str);
        let reply = text("reply").map(|reply| Turn::new(Role::Assistant, reply));
        Chat::of_turns(
            [Turn::new(Role::User, text("prompt").unwrap_or_default())]
                .into_iter()
                .chain(reply)
                .collect(),
        )
    }

    pub fn of_turns(turns: Vec<Turn>) -> Chat {
        Chat { turns, tools: Vec::new() }
    }
}

/// Reads the chat that a model is to reply to, which is the row without its last reply, if it has
/// one.
pub(in crate::data) fn read_question(
    record: &Record,
    mapping: &Mapping,
) -> Result<Example, Message> {
    let mut turns = prompt(record, mapping)?;
    turns.pop_if(|turn| turn.role == Role::Assistant);
    Ok(Example::Chat(Chat { turns: with_system(record, turns)?, tools: tools(record)? }))
}

pub(in crate::data) fn read(record: &Record, mapping: &Mapping) -> Result<Example, Message> {
    let column = mapping.column("text_column").expect("detection found it");
    let last = required(record, column)?;
    let mut turns = prompt(record, mapping)?;
    match messages(last, column) {
        Ok(Some(messages))
            if turns.is_empty()
                || !last.is_string()
                || messages.first().is_some_and(Turn::is_reply) =>
        {
            turns.extend(messages)
        }
        Ok(None) if turns.is_empty() => {
            return Ok(Example::Text { text: filled_text(last, column)? });
        }
        // A reply may well be JSON that only looks like messages.
        Err(reason) if turns.is_empty() || !last.is_string() => return Err(reason),
        _ => turns.push(Turn::new(Role::Assistant, text(last, column)?)),
    }
    if !turns.iter().any(Turn::is_reply) {
        return Err(msg!("row-no-reply"));
    }
    Ok(Example::Chat(Chat { turns: with_system(record, turns)?, tools: tools(record)? }))
}

/// Reads a prompt with a chosen and a rejected reply. Where those are whole chats, their common
/// prefix is the prompt.
pub(in crate::data) fn read_preference(
    record: &Record,
    mapping: &Mapping,
) -> Result<Fields, Message> {
    let side = |param: &str| {
        let column = mapping.column(param).expect("detection found it");
        let value = required(record, column)?;
        match messages(value, column) {
            Ok(Some(turns)) => Ok(turns),
            Err(reason) if !value.is_string() => Err(reason),
            _ => Ok(vec![Turn::new(Role::Assistant, filled_text(value, column)?)]),
        }
    };
    let mut chosen = side("text_column")?;
    let mut rejected = side("rejected_text_column")?;
    if chosen == rejected {
        return Err(msg!("row-same-replies"));
    }
    let shared = chosen.iter().zip(&rejected).take_while(|(a, b)| a == b).count();
    rejected.drain(..shared);
    let asked =
        if shared > 0 { chosen.drain(..shared).collect() } else { prompt(record, mapping)? };
    if [&chosen, &rejected].iter().any(|turns| !turns.iter().any(Turn::is_reply)) {
        return Err(msg!("row-no-reply"));
    }
    let sides =
        [("prompt", with_system(record, asked)?), ("chosen", chosen), ("rejected", rejected)];
    let mut values = Record::from_iter(sides.map(|(key, turns)| (key.to_owned(), json!(turns))));
    values.extend(
        Some(tools(record)?)
            .filter(|tools| !tools.is_empty())
            .map(|tools| ("tools".to_owned(), tools.into())),
    );
    Ok(Fields { values, ..Fields::default() })
}

/// Reads a cell as messages. Returns `None` for a cell that is plain text.
fn messages(value: &Value, column: &str) -> Result<Option<Vec<Turn>>, Message> {
    let is_message = |item: &Value| {
        item.as_object()
            .is_some_and(|item| ["role", "from"].iter().any(|key| cell::find(item, key).is_some()))
    };
    let opens_as_messages = |text: &str| {
        text.trim_start().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'))
    };
    match &*structured(value) {
        Value::Array(items) if value.is_array() || items.first().is_some_and(Value::is_object) => {
            read_messages(items, column).map(Some)
        }
        single if is_message(single) => read_message(single, column).map(|turn| Some(vec![turn])),
        Value::String(broken) if opens_as_messages(broken) => {
            Err(msg!("row-field-not-list", field = column, value = excerpt(broken)))
        }
        _ => Ok(None),
    }
}

/// Reads a row's tools, including those in `functions`, which is OpenAI's older form.
fn tools(record: &Record) -> Result<Vec<Value>, Message> {
    let functions = optional_list(record, "functions")?
        .into_iter()
        .map(|one| json!({"type": "function", "function": one}));
    Ok(optional_list(record, "tools")?.into_iter().chain(functions).collect())
}

fn with_system(record: &Record, mut turns: Vec<Turn>) -> Result<Vec<Turn>, Message> {
    let column = SYSTEMS.iter().find(|column| cell::find(record, column).is_some());
    let system = column.map_or(Ok(String::new()), |column| optional_text(record, column))?;
    if !system.is_empty() && turns.first().is_none_or(|turn| turn.role != Role::System) {
        turns.insert(0, Turn::new(Role::System, system));
    }
    Ok(turns)
}

/// Returns the turns before the last reply, or none where there is no prompt column.
fn prompt(record: &Record, mapping: &Mapping) -> Result<Vec<Turn>, Message> {
    let Some(column) = mapping.column("prompt_text_column") else { return Ok(Vec::new()) };
    let asked = required(record, column)?;
    let mut turns = history(record)?;
    match messages(asked, column) {
        Ok(Some(messages)) => turns.extend(messages),
        Err(reason) if !asked.is_string() => return Err(reason),
        _ => {
            // An input column may first appear after the rows that the columns were detected from.
            let is_free =
                |name: &&str| mapping.columns.iter().all(|(_, taken)| fold(taken) != *name);
            let later = || {
                inputs_after(column)
                    .iter()
                    .copied()
                    .filter(is_free)
                    .find(|name| cell::find(record, name).is_some())
            };
            let input = mapping.column("input_column").or_else(later);
            let input = input.map_or(Ok(String::new()), |column| optional_text(record, column))?;
            let parts = Vec::from_iter(
                [text(asked, column)?, input].into_iter().filter(|part| !part.is_empty()),
            );
            turns.push(Turn::new(Role::User, filled_text(&parts.join("\n").into(), column)?));
        }
    }
    Ok(turns)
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
    messages
        .iter()
        .enumerate()
        .map(|(index, message)| read_message(message, &format!("{column}[{index}]")))
        .collect()
}

fn read_message(message: &Value, place: &str) -> Result<Turn, Message> {
    let message = message.as_object().ok_or_else(|| msg!("row-bad-message", field = place))?;
    let (role_key, text_key) =
        if cell::find(message, "from").is_some() { ("from", "value") } else { ("role", "content") };
    let role_field = format!("{place}.{role_key}");
    let text_field = format!("{place}.{text_key}");

    let role =
        cell::find(message, role_key).ok_or_else(|| msg!("row-bad-message", field = place))?;
    let role_name = fold(&text(role, &role_field)?);
    let Some(&(_, role)) = ROLES.iter().find(|(name, _)| *name == role_name) else {
        let allowed = list(ROLES.iter().map(|(name, _)| name));
        return Err(msg!(
            "row-bad-role",
            field = role_field,
            value = excerpt(&role_name),
            allowed = allowed
        ));
    };
    if cell::find(message, "weight").is_some_and(|weight| weight.as_f64() == Some(0.0))
        && role == Role::Assistant
    {
        return Err(msg!("row-weight-zero", field = place));
    }
    let mut calls = optional_list(message, "tool_calls")?;
    calls.extend(cell::find(message, "function_call").map(|call| structured(call).into_owned()));
    let content = match cell::find(message, text_key) {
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
    let extra = |name: &&str| Some(((*name).to_owned(), cell::find(message, name)?.clone()));
    Ok(Turn { role, content, tool_calls, extras: EXTRAS.iter().filter_map(extra).collect() })
}

fn tool_call(call: &Value, place: &str) -> Result<Value, Message> {
    let function = call.get("function").unwrap_or(call);
    let name = function["name"].as_str().ok_or_else(|| msg!("row-bad-tool-call", field = place))?;
    let arguments = function.get("arguments").unwrap_or(&function["parameters"]);
    let mut shaped =
        json!({"type": "function", "function": {"name": name, "arguments": structured(arguments)}});
    if let Some(id) = call.get("id") {
        shaped["id"] = id.clone();
    }
    Ok(shaped)
}
