//! Assembles a chat from a row's columns: messages, or a prompt and a reply, with any system prompt,
//! history and tools.

use serde_json::Value;

use super::cell::{self, filled_text, optional_list, optional_text, required, text};
use super::chat_columns::{SYSTEMS, inputs_after};
use super::messages::{Messages, declared_tools};
use super::omissions::{Omission, RowOmissions};
use super::{Chat, Example, Mapping, Role, Turn};
use crate::data::formats::Record;
use crate::msg;
use crate::params::ReaderVersion;
use crate::params::columns::fold;
use crate::util::i18n::{Message, excerpt};

pub(in crate::data) struct ChatRow<'a> {
    pub record: &'a Record,
    pub mapping: &'a Mapping,
    pub omitted: &'a mut RowOmissions,
    /// The tools that the row's messages have declared.
    tools: Vec<Value>,
}

impl<'a> ChatRow<'a> {
    pub fn new(record: &'a Record, mapping: &'a Mapping, omitted: &'a mut RowOmissions) -> Self {
        ChatRow { record, mapping, omitted, tools: Vec::new() }
    }

    /// Reads the chat that a model is to reply to, which is the row without its last reply, if it
    /// has one.
    pub fn question(mut self) -> Result<Example, Message> {
        let mut turns = self.prompt()?;
        turns.pop_if(|turn| turn.role == Role::Assistant);
        self.chat(turns, &mut []).map(Example::Chat)
    }

    /// Reads a row of chat tuning.
    pub fn example(mut self) -> Result<Example, Message> {
        let column = self.mapping.column("text_column").expect("detection found it");
        let last = required(self.record, column)?;
        let mut turns = self.prompt()?;
        let opens_with_reply = |messages: &Messages| {
            messages.turns.first().is_some_and(|turn| turn.is_reply() || turn.is_context)
        };
        match self.messages(last, column) {
            Ok(Some(messages))
                if turns.is_empty() || !last.is_string() || opens_with_reply(&messages) =>
            {
                turns.extend(self.adopt(messages))
            }
            Ok(None) if turns.is_empty() => {
                return Ok(Example::Text { text: filled_text(last, column)? });
            }
            // A reply may well be JSON that only looks like messages.
            Err(reason) if turns.is_empty() || !last.is_string() => return Err(reason),
            _ => turns.push(Turn::new(Role::Assistant, text(last, column)?)),
        }
        self.check_replies(&turns, column)?;
        self.chat(turns, &mut []).map(Example::Chat)
    }

    pub fn is_v1(&self) -> bool {
        self.mapping.reader_version == ReaderVersion::V1
    }

    /// Reads a cell as messages, which count as part of the row only once they are adopted.
    pub fn messages<'c>(
        &self,
        value: &Value,
        column: &'c str,
    ) -> Result<Option<Messages<'c>>, Message> {
        Messages::new(column, self.mapping.reader_version).parse(value)
    }

    pub fn adopt(&mut self, messages: Messages) -> Vec<Turn> {
        self.omitted.extend(messages.omitted);
        self.tools.extend(messages.tools);
        messages.turns
    }

    /// Refuses turns with no reply to train on, and notes any that follow the last reply.
    pub fn check_replies(&mut self, turns: &[Turn], column: &str) -> Result<(), Message> {
        match turns.iter().rposition(Turn::is_reply) {
            Some(last) if turns[last + 1..].iter().all(|turn| turn.is_context) => {}
            Some(_) => self.omitted.add(Omission::TrailingTurns, column),
            None if turns.iter().any(|turn| turn.is_context) => {
                return Err(msg!("row-no-trained-reply"));
            }
            None => return Err(msg!("row-no-reply")),
        }
        Ok(())
    }

    /// Completes a chat with the row's system prompt and tools. `replies` are the row's other turns,
    /// whose tool calls may need the same repair as the chat's.
    pub fn chat(
        mut self,
        mut turns: Vec<Turn>,
        replies: &mut [&mut Vec<Turn>],
    ) -> Result<Chat, Message> {
        self.add_system(&mut turns)?;
        let mut tools = declared_tools(self.record)?;
        self.omitted.mark_read("tools");
        self.omitted.mark_read("functions");
        for tool in std::mem::take(&mut self.tools) {
            tools.extend((!tools.contains(&tool)).then_some(tool));
        }
        if !self.is_v1() && tools.iter().any(is_padded) {
            let all = turns.iter_mut().chain(replies.iter_mut().flat_map(|turns| turns.iter_mut()));
            let calls = all.flat_map(|turn| &mut turn.tool_calls);
            let arguments = calls.map(|call| &mut call["function"]["arguments"]);
            arguments.chain(&mut tools).for_each(remove_nulls);
            self.omitted.add(Omission::NullPadding, "tools");
        }
        if !self.is_v1() {
            tools.iter_mut().for_each(wrap_as_clients_do);
        }
        Ok(Chat { turns, tools })
    }

    /// Opens a chat with the row's system prompt, unless it has a system turn of its own.
    fn add_system(&mut self, turns: &mut Vec<Turn>) -> Result<(), Message> {
        let found = SYSTEMS.iter().find(|column| cell::find(self.record, column).is_some());
        let Some(column) = found else { return Ok(()) };
        let system = optional_text(self.record, column)?;
        if !system.is_empty() && turns.first().is_none_or(|turn| turn.role != Role::System) {
            turns.insert(0, Turn::new(Role::System, &system));
        }
        if turns.first().is_some_and(|turn| turn.content.trim() == system.trim()) {
            self.omitted.mark_read(column);
        }
        Ok(())
    }

    /// Returns the turns before the last reply, or none where there is no prompt column.
    pub fn prompt(&mut self) -> Result<Vec<Turn>, Message> {
        let ChatRow { record, mapping, .. } = *self;
        let Some(column) = mapping.column("prompt_text_column") else { return Ok(Vec::new()) };
        let asked = required(record, column)?;
        let mut turns = self.history()?;
        match self.messages(asked, column) {
            Ok(Some(messages)) => {
                turns.extend(self.adopt(messages));
                self.omit_unless_in(&turns, "input_column");
            }
            Err(reason) if !asked.is_string() => return Err(reason),
            _ => {
                let parts = [text(asked, column)?, self.input_after(column)?];
                let parts = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty()));
                turns.push(Turn::new(Role::User, filled_text(&parts.join("\n").into(), column)?));
            }
        }
        Ok(turns)
    }

    /// Notes that a mapped column was not read, unless these turns hold the same text.
    pub fn omit_unless_in(&mut self, turns: &[Turn], param: &str) {
        let Some(column) = self.mapping.column(param) else { return };
        let Some(value) = cell::find(self.record, column) else { return };
        let texts = match self.messages(value, column) {
            Ok(Some(messages)) => messages.turns.into_iter().map(|turn| turn.content).collect(),
            _ => vec![crate::params::plain(value)],
        };
        let is_held = |text: &String| turns.iter().any(|turn| turn.content.contains(text.trim()));
        // Comparing each text with each turn would take too long in a long chat.
        if !texts.last().is_none_or(is_held) {
            self.omitted.add(Omission::Column, column);
        }
    }

    /// Returns the text that follows an instruction. Its column may first appear after the rows that
    /// the columns were detected from.
    fn input_after(&mut self, prompt_column: &str) -> Result<String, Message> {
        let ChatRow { record, mapping, .. } = *self;
        if let Some(column) = mapping.column("input_column") {
            return optional_text(record, column);
        }
        let is_free = |name: &&str| mapping.columns.iter().all(|(_, taken)| fold(taken) != *name);
        let mut free = inputs_after(prompt_column).iter().copied().filter(is_free);
        let Some(column) = free.find(|name| cell::find(record, name).is_some()) else {
            return Ok(String::new());
        };
        self.omitted.mark_read(column);
        optional_text(record, column)
    }

    fn history(&mut self) -> Result<Vec<Turn>, Message> {
        let mut turns = Vec::new();
        for exchange in optional_list(self.record, "history")? {
            let Some([asked, replied]) = exchange.as_array().map(Vec::as_slice) else {
                return Err(msg!("row-bad-history", value = excerpt(&exchange.to_string())));
            };
            turns.push(Turn::new(Role::User, text(asked, "history")?));
            turns.push(Turn::new(Role::Assistant, text(replied, "history")?));
        }
        self.omitted.mark_read("history");
        Ok(turns)
    }
}

/// Gives a bare function the wrapper of OpenAI's API, so that it is trained on as the model will be shown it.
fn wrap_as_clients_do(tool: &mut Value) {
    if let Some(function) =
        tool.as_object_mut().filter(|own| own.contains_key("name") && !own.contains_key("function"))
    {
        function.retain(|key, value| key != "type" || value != "function");
        *tool = serde_json::json!({"type": "function", "function": tool.take()});
    }
}

/// Whether a tool has a null parameter, which no JSON Schema has. Such a row was exported from a
/// columnar format, which gives every tool and call the keys of all the others.
fn is_padded(tool: &Value) -> bool {
    let properties = &tool.get("function").unwrap_or(tool)["parameters"]["properties"];
    properties.as_object().is_some_and(|properties| properties.values().any(Value::is_null))
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}
