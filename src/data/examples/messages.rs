//! Parses a list of messages, as OpenAI, ShareGPT, ms-swift and others write them, into turns.

use serde_json::{Value, json};

use super::cell::{self, optional_list, structured, text};
use super::omissions::RowOmissions;
use super::{Chat, Role, Turn};
use crate::data::formats::Record;
use crate::model::vision::IMAGE_MARK;
use crate::msg;
use crate::params::columns::{CHATS, fold};
use crate::params::{ReaderVersion, plain};
use crate::util::i18n::{Message, excerpt, list};

/// Templates read a reply's reasoning under the first of these keys, and data has it under any.
const REASONING_KEYS: [&str; 3] = ["reasoning_content", "reasoning", "thinking"];
const EXTRAS: [&str; 3] = [REASONING_KEYS[0], "tool_call_id", "name"];
/// A reply is not trained on if one of these keys is false or 0.
const TRAINING_FLAGS: [&str; 4] = ["loss", "train", "training", "weight"];
/// An image's content part is read under these keys.
const IMAGE_KEYS: [&str; 6] = ["type", "image_url", "image", "url", "path", "index"];
/// A message with one of these roles holds tool calls in place of a text.
const CALLING_ROLES: [&str; 2] = ["function_call", "tool_call"];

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
const ROLES_SINCE_V2: &[(&str, Role)] = &[
    ("model", Role::Assistant),
    ("bot", Role::Assistant),
    ("tool_call", Role::Assistant),
    ("tool_response", Role::Tool),
    ("function_response", Role::Tool),
    ("function", Role::Tool),
    ("ipython", Role::Tool),
];

/// An object with no role may hold a whole exchange, under one key of each of these lists.
const EXCHANGE_KEYS: [&[&str]; 2] = [
    &["human", "user", "input", "query", "question", "prompt"],
    &["assistant", "gpt", "bot", "output", "response", "answer"],
];

/// The messages of one cell, with what they hold besides turns.
pub struct Messages<'a> {
    pub turns: Vec<Turn>,
    /// The tools that a system message declares.
    pub tools: Vec<Value>,
    /// For each image mark in the turns, this holds its content part, or null if it is only a mark
    /// in a text. It is `None` if the task takes no images.
    pub images: Option<Vec<Value>>,
    pub omitted: RowOmissions,
    column: &'a str,
    version: ReaderVersion,
}

impl Chat {
    /// Builds a chat from messages in OpenAI's shape.
    pub fn of_messages(messages: &[Value]) -> Result<Chat, Message> {
        Chat::parse(Messages::new("messages", ReaderVersion::default()), messages)
    }

    /// Does the same for messages that may have image parts, each of which becomes a mark.
    pub fn of_messages_with_images(messages: &[Value]) -> Result<Chat, Message> {
        Chat::parse(Messages::new("messages", ReaderVersion::default()).taking_images(), messages)
    }

    fn parse(reader: Messages, messages: &[Value]) -> Result<Chat, Message> {
        let Messages { turns, tools, .. } = reader.with_items(messages, false)?;
        Ok(Chat { turns, tools })
    }
}

fn is_message(item: &Record) -> bool {
    ["role", "from"].iter().any(|key| cell::find(item, key).is_some())
}

/// Reads the tools of a row or a message, including those in `functions`, OpenAI's older form.
pub fn declared_tools(holder: &Record) -> Result<Vec<Value>, Message> {
    let functions = optional_list(holder, "functions")?
        .into_iter()
        .map(|one| json!({"type": "function", "function": one}));
    Ok(optional_list(holder, "tools")?.into_iter().chain(functions).collect())
}

impl<'a> Messages<'a> {
    pub fn new(column: &'a str, version: ReaderVersion) -> Self {
        let omitted = RowOmissions::default();
        Messages { turns: Vec::new(), tools: Vec::new(), images: None, omitted, column, version }
    }

    pub fn taking_images(self) -> Self {
        Messages { images: Some(Vec::new()), ..self }
    }

    /// Reads a cell as messages. Returns `None` for a cell that is plain text.
    pub fn parse(self, value: &Value) -> Result<Option<Self>, Message> {
        let opens_as_messages = |text: &str| {
            let rest = text.trim_start().strip_prefix('[');
            rest.is_some_and(|rest| rest.trim_start().starts_with('{'))
        };
        match &*structured(value) {
            Value::Array(items)
                if value.is_array() || items.first().is_some_and(Value::is_object) =>
            {
                // Elsewhere, a text that lists questions and answers is more likely a reply.
                let is_chat =
                    value.is_array() || CHATS.split(' ').any(|name| name == fold(self.column));
                let takes_exchanges = is_chat && !self.is_v1();
                self.with_items(items, takes_exchanges).map(Some)
            }
            Value::Object(single) if is_message(single) => {
                let mut parsed = self;
                parsed.add_message(single, None).map(|()| Some(parsed))
            }
            Value::String(broken) if opens_as_messages(broken) => {
                Err(msg!("row-field-not-list", field = self.column, value = excerpt(broken)))
            }
            _ => Ok(None),
        }
    }

    fn is_v1(&self) -> bool {
        self.version == ReaderVersion::V1
    }

    /// Names the cell's message at `index` for an error.
    fn place(&self, index: Option<usize>) -> String {
        index.map_or_else(|| self.column.to_owned(), |index| format!("{}[{index}]", self.column))
    }

    fn with_items(mut self, items: &[Value], takes_exchanges: bool) -> Result<Self, Message> {
        for (index, item) in items.iter().enumerate() {
            match item.as_object() {
                Some(item) if takes_exchanges && !is_message(item) => {
                    self.add_exchange(item, index)
                }
                Some(item) => self.add_message(item, Some(index)),
                None => Err(msg!("row-bad-message", field = self.place(Some(index)))),
            }?;
        }
        Ok(self)
    }

    fn add_exchange(&mut self, exchange: &Record, index: usize) -> Result<(), Message> {
        let place = self.place(Some(index));
        let has = |key: &&str| cell::find(exchange, key).is_some();
        let [Some(asked), Some(replied)] = EXCHANGE_KEYS.map(|keys| keys.iter().copied().find(has))
        else {
            return Err(msg!("row-bad-message", field = place));
        };
        for (role, key) in
            [(Role::System, "system"), (Role::User, asked), (Role::Assistant, replied)]
        {
            let value = cell::find(exchange, key);
            let Some(value) = value.filter(|value| role != Role::System || !cell::is_blank(value))
            else {
                continue;
            };
            let mut turn = Turn::new(role, "");
            self.read_content(&mut turn, value, key, &place)?;
            self.turns.push(turn);
        }
        self.omitted.add_keys(exchange, &["system", asked, replied], self.column);
        Ok(())
    }

    fn add_message(&mut self, message: &Record, index: Option<usize>) -> Result<(), Message> {
        let place = &self.place(index);
        let [role_key, text_key] = if cell::find(message, "from").is_some() {
            ["from", "value"]
        } else {
            ["role", "content"]
        };
        let (role_name, role) = self.role(message, role_key, place)?;
        let mut read = vec![role_key, text_key, "tool_calls", "function_call"];
        read.extend(EXTRAS);
        let extra = |name: &&str| Some(((*name).to_owned(), cell::find(message, name)?.clone()));
        let mut turn =
            Turn { extras: EXTRAS.iter().filter_map(extra).collect(), ..Turn::new(role, "") };
        let mut tools = Vec::new();
        if self.is_v1() {
            let weight = cell::find(message, "weight").and_then(Value::as_f64);
            if role == Role::Assistant && weight == Some(0.0) {
                return Err(msg!("row-weight-zero", field = place));
            }
        } else {
            read_training_flags(&mut turn, message, &mut read);
            read_reasoning(&mut turn, message, &mut read);
            if role == Role::System {
                tools = declared_tools(message)?;
                read.extend(["tools", "functions"]);
            }
        }
        self.omitted.add_keys(message, &read, self.column);

        let mut calls = optional_list(message, "tool_calls")?;
        calls
            .extend(cell::find(message, "function_call").map(|call| structured(call).into_owned()));
        match cell::find(message, text_key) {
            Some(value) if CALLING_ROLES.contains(&role_name) => {
                match structured(value).into_owned() {
                    Value::Array(several) => calls.extend(several),
                    one => calls.push(one),
                }
            }
            Some(value) => self.read_content(&mut turn, value, text_key, place)?,
            None if calls.is_empty() && tools.is_empty() => {
                return Err(msg!("row-field-missing", field = format!("{place}.{text_key}")));
            }
            None => {}
        }
        turn.tool_calls =
            calls.iter().map(|call| self.tool_call(call, place)).collect::<Result<_, _>>()?;

        // ms-swift gives each call a message of its own, which continues the assistant's turn.
        let is_continued = |last: &&mut Turn| {
            role_name == "tool_call"
                && (last.role, last.is_context) == (role, turn.is_context)
                && turn.extras.is_empty()
        };
        match self.turns.last_mut().filter(is_continued) {
            Some(last) => last.tool_calls.append(&mut turn.tool_calls),
            None if !tools.is_empty() && turn.content.trim().is_empty() => {}
            None => self.turns.push(turn),
        }
        self.tools.extend(tools);
        Ok(())
    }

    fn role(
        &self,
        message: &Record,
        key: &str,
        place: &str,
    ) -> Result<(&'static str, Role), Message> {
        let field = format!("{place}.{key}");
        let given =
            cell::find(message, key).ok_or_else(|| msg!("row-bad-message", field = place))?;
        let given = fold(&text(given, &field)?);
        let known = ROLES.iter().chain(if self.is_v1() { &[] } else { ROLES_SINCE_V2 });
        known.clone().find(|(name, _)| *name == given).copied().ok_or_else(|| {
            let allowed = list(known.map(|(name, _)| name));
            msg!("row-bad-role", field = field, value = excerpt(&given), allowed = allowed)
        })
    }

    /// Reads a text, a list of content parts or a tool's JSON result into a turn.
    fn read_content(
        &mut self,
        turn: &mut Turn,
        value: &Value,
        key: &str,
        place: &str,
    ) -> Result<(), Message> {
        let field = format!("{place}.{key}");
        let is_part = |item: &Value| item["type"].is_string() || item["text"].is_string();
        let is_parts = value.as_array().is_some_and(|items| items.iter().all(is_part));
        let is_json = !is_parts && (value.is_object() || value.is_array());
        if turn.role == Role::Tool && is_json && !self.is_v1() {
            turn.content = value.to_string();
            return Ok(());
        }
        let Value::Array(parts) = value else {
            turn.content = text(value, &field)?;
            self.add_bare_marks(&turn.content);
            return Ok(());
        };
        let path = format!("{}.{key}", self.column);
        let is_image =
            |part: &Value| part["type"].as_str().is_some_and(|kind| kind.contains("image"));
        let texts = parts.iter().filter_map(|part| part["text"].as_str());
        // Some data gives each image both a part and a mark in the text, which then places it.
        let is_marked = texts.map(|text| text.matches(IMAGE_MARK).count()).sum::<usize>()
            == parts.iter().filter(|part| is_image(part)).count();
        for part in parts {
            let kind = part["type"].as_str().unwrap_or_default();
            let is_reasoning =
                REASONING_KEYS.contains(&kind) && turn.role == Role::Assistant && !self.is_v1();
            let text_key = if is_reasoning && part[kind].is_string() { kind } else { "text" };
            let is_image = is_image(part);
            match (&mut self.images, part[text_key].as_str()) {
                (Some(images), _) if is_image => {
                    images.push(part.clone());
                    turn.content.push_str(if is_marked { "" } else { IMAGE_MARK });
                    self.omitted.add_nested_keys(part, &IMAGE_KEYS, &path);
                    continue;
                }
                (_, Some(text)) if is_reasoning => {
                    let known = turn.extras.entry(REASONING_KEYS[0]).or_insert(Value::Null);
                    *known = (plain(known) + text).into();
                }
                (_, Some(text)) => {
                    turn.content.push_str(text);
                    if !is_marked {
                        self.add_bare_marks(text);
                    }
                }
                (_, None) if is_image => return Err(msg!("row-image-in-chat", field = field)),
                (_, None) => {
                    let value = excerpt(&part.to_string());
                    return Err(msg!("row-field-not-text", field = field, value = value));
                }
            }
            self.omitted.add_nested_keys(part, &["type", text_key], &path);
        }
        Ok(())
    }

    /// Keeps the places of a text's image marks among the image parts.
    fn add_bare_marks(&mut self, text: &str) {
        if let Some(images) = &mut self.images {
            images.extend(text.matches(IMAGE_MARK).map(|_| Value::Null));
        }
    }

    fn tool_call(&mut self, call: &Value, place: &str) -> Result<Value, Message> {
        let function = call.get("function").unwrap_or(call);
        let name =
            function["name"].as_str().ok_or_else(|| msg!("row-bad-tool-call", field = place))?;
        let key = if function.get("arguments").is_some() { "arguments" } else { "parameters" };
        let arguments = structured(&function[key]);
        let mut shaped =
            json!({"type": "function", "function": {"name": name, "arguments": arguments}});
        if let Some(id) = call.get("id") {
            shaped["id"] = id.clone();
        }
        let path = format!("{}.tool_calls", self.column);
        if call.get("function").is_some() {
            self.omitted.add_nested_keys(call, &["type", "id", "function"], &path);
            self.omitted.add_nested_keys(function, &["name", key], &format!("{path}.function"));
        } else {
            self.omitted.add_nested_keys(call, &["type", "id", "name", key], &path);
        }
        Ok(shaped)
    }
}

/// Applies the flags that say whether a turn is trained on, and adds those that are obeyed to
/// `read`. A fractional weight cannot be obeyed, and nor can a request to train on a user's turn.
fn read_training_flags(turn: &mut Turn, message: &Record, read: &mut Vec<&str>) {
    let flag = |key| match &*fold(&plain(cell::find(message, key)?)) {
        "true" | "1" | "1.0" => Some((key, true)),
        "false" | "0" | "0.0" => Some((key, false)),
        _ => None,
    };
    let flags = Vec::from_iter(TRAINING_FLAGS.into_iter().filter_map(flag));
    turn.is_context = turn.role == Role::Assistant && flags.iter().any(|(_, trains)| !trains);
    let is_trained = turn.role == Role::Assistant && !turn.is_context;
    read.extend(flags.into_iter().filter(|(_, trains)| *trains == is_trained).map(|(key, _)| key));
}

/// Gives a reply its reasoning, and adds each key that holds that text to `read`.
fn read_reasoning(turn: &mut Turn, message: &Record, read: &mut Vec<&str>) {
    let held =
        |key: &str| cell::find(message, key)?.as_str().filter(|text| !text.trim().is_empty());
    let reasoning = REASONING_KEYS.into_iter().find_map(held);
    if let Some(reasoning) = reasoning.filter(|_| turn.role == Role::Assistant) {
        turn.extras.insert(REASONING_KEYS[0].to_owned(), reasoning.into());
        read.extend(REASONING_KEYS.into_iter().filter(|key| held(key) == Some(reasoning)));
    }
}
