//! Holds a value to the limit on how deeply lists and objects may nest.

use serde_json::Value;

use crate::msg;
use crate::util::i18n::Message;
use crate::util::limits::limits;

fn depth(value: &Value) -> u32 {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub fn too_deep() -> Message {
    msg!("limit-nesting", limit = limits().max_nesting)
}

pub fn check_nesting(value: &Value) -> Result<(), Message> {
    if depth(value) > limits().max_nesting { Err(too_deep()) } else { Ok(()) }
}
