//! Defines a chat and its turns, in the shape that chat templates expect.

use serde::Serialize;
use serde_json::Value;

use crate::data::formats::Record;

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
    /// Whether the data marks this reply as one that the model reads but is not trained on.
    #[serde(rename = "train", skip_serializing_if = "is_false", serialize_with = "negated")]
    pub is_context: bool,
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

fn is_false(flag: &bool) -> bool {
    !flag
}

fn negated<S: serde::Serializer>(flag: &bool, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(!flag)
}

impl Turn {
    pub fn new(role: Role, content: impl Into<String>) -> Turn {
        Turn {
            role,
            content: content.into(),
            tool_calls: Vec::new(),
            is_context: false,
            extras: Record::new(),
        }
    }

    /// Whether this is an assistant's turn with something in it to train on.
    pub fn is_reply(&self) -> bool {
        self.role == Role::Assistant
            && !self.is_context
            && !(self.content.trim().is_empty() && self.tool_calls.is_empty())
    }
}

impl Chat {
    pub fn of_turns(turns: Vec<Turn>) -> Chat {
        Chat { turns, tools: Vec::new() }
    }
}
