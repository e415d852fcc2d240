//! Converts the values that Parquet and Arrow have in common, and applies the `features` with which
//! the `datasets` library describes them.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::budget::Budget;
use super::file::NoteOnce;
use super::{DataFile, Notes, Record};
use crate::msg;
use crate::params::ReaderVersion;
use crate::util::i18n::{Message, excerpt};

/// Bytes that are not text, such as an image's, become an object with this one key.
pub const BASE64_KEY: &str = "base64";
/// The `datasets` library keeps its description under this key of a file's metadata.
pub const METADATA_KEY: &str = "huggingface";

pub fn bytes(value: &[u8], budget: &mut Budget) -> Result<Value, Message> {
    let text = budget.add_bytes(value)?;
    Ok(text.map_or_else(|| json!({BASE64_KEY: BASE64_STANDARD.encode(value)}), Value::from))
}

/// Converts a number through text, so that 0.1 does not widen to 0.10000000149.
pub fn single_precision(number: f32) -> Value {
    number.to_string().parse::<f64>().map_or(Value::Null, Value::from)
}

/// Converts a value from how it prints. Numbers and booleans print as JSON does, while dates and
/// times stay text.
pub fn printed(text: String) -> Value {
    serde_json::from_str(&text).unwrap_or_else(|_| text.into())
}

/// Removes the nulls of structs. All rows of a column share one set of fields, so each is padded
/// with nulls for the keys of the others, such as the arguments of other tools.
pub struct Padding {
    version: ReaderVersion,
    /// The number of nulls that have been removed so far.
    pub removed: usize,
    note: NoteOnce,
}

impl Padding {
    pub fn of(file: &DataFile) -> Padding {
        Padding { version: file.version, removed: 0, note: file.notes.once() }
    }

    pub fn remove(&mut self, mut fields: Record) -> Value {
        let all = fields.len();
        fields.retain(|_, value| !value.is_null() || self.version == ReaderVersion::V1);
        self.removed += all - fields.len();
        fields.into()
    }

    /// Warns if a field that has just been converted holds a tool call's arguments and lost a null,
    /// which may have been a real argument. `removed_before` is the count from before that field.
    pub fn check(&mut self, field: &str, removed_before: usize) {
        if field == "arguments" && self.removed > removed_before {
            self.note.check(|| Some(msg!("data-null-arguments")));
        }
    }
}

/// Warns of a column that hides an earlier one of the same name.
pub fn check_names<'a>(mut names: impl Iterator<Item = &'a str>, notes: &Notes) {
    let mut seen = HashSet::new();
    if let Some(name) = names.find(|name| !seen.insert(*name)) {
        notes.add(msg!("data-key-twice", key = excerpt(name)));
    }
}

/// The `datasets` library's description of a file's columns.
pub struct Features {
    columns: Value,
    version: ReaderVersion,
}

impl Features {
    pub fn parse(metadata: Option<&str>, version: ReaderVersion) -> Features {
        let described = metadata.and_then(|json| serde_json::from_str::<Value>(json).ok());
        Features { columns: described.unwrap_or_default()["info"]["features"].clone(), version }
    }

    /// Gives class ids their names, and parses the values that are stored as JSON text.
    pub fn apply(&self, mut record: Record) -> Record {
        record.iter_mut().for_each(|(name, value)| self.decode(value, &self.columns[name]));
        record
    }

    fn decode(&self, value: &mut Value, feature: &Value) {
        match value {
            _ if feature.is_null() => {}
            Value::Object(fields) => {
                let features = feature.get("feature").unwrap_or(feature);
                fields.iter_mut().for_each(|(name, field)| self.decode(field, &features[name]));
            }
            Value::Array(items) => {
                let feature = feature.get("feature").or(feature.get(0)).unwrap_or(feature);
                items.iter_mut().for_each(|item| self.decode(item, feature));
            }
            // -1 marks a row with no label.
            Value::Number(id)
                if feature["_type"] == "ClassLabel" && feature["names"].is_array() =>
            {
                *value =
                    id.as_u64().map_or(Value::Null, |id| feature["names"][id as usize].clone());
            }
            Value::String(json)
                if feature["_type"] == "Json"
                    && self.version != ReaderVersion::V1
                    && let Ok(parsed) = serde_json::from_str(json) =>
            {
                *value = parsed;
            }
            _ => {}
        }
    }
}
