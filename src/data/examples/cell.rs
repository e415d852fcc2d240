//! Reads one cell's value as a text, a list or a class.

use std::borrow::Cow;

use serde_json::Value;

use crate::data::formats::{Record, SHOWN_KEY, check_nesting, python_literal};
use crate::msg;
use crate::params::columns::{narrow, narrow_sign};
use crate::util::i18n::{Message, excerpt};

const SPREADSHEET_ERRORS: [&str; 7] =
    ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];

/// Returns a column's cell unless it is absent or null. Names match loosely if none matches
/// exactly.
pub fn find<'a>(record: &'a Record, column: &str) -> Option<&'a Value> {
    fn folded(name: &str) -> impl Iterator<Item = char> {
        name.trim().chars().map(narrow_sign).flat_map(char::to_lowercase)
    }
    // Most lookups of a message's optional keys miss, so ASCII names take a quicker path.
    let is_alike = |name: &str| match name.is_ascii() && column.is_ascii() {
        true => name.trim().eq_ignore_ascii_case(column.trim()),
        false => folded(name).eq(folded(column)),
    };
    let alike = || record.iter().find(|(name, _)| is_alike(name)).map(|(_, value)| value);
    record.get(column).or_else(alike).filter(|value| !value.is_null())
}

pub fn required<'a>(record: &'a Record, column: &str) -> Result<&'a Value, Message> {
    find(record, column).ok_or_else(|| msg!("row-field-missing", field = column))
}

/// Whether a value holds nothing: it is null, white space, or an empty list or object.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => ["", "[]", "{}"].contains(&text.trim()),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Estimates a value's size in bytes.
pub fn size(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| size(item) + 8).sum(),
        Value::Object(fields) => fields.values().map(|field| size(field) + 8).sum(),
        _ => 8,
    }
}

/// Parses a cell that holds a list or an object as JSON or as a Python literal. Any other value is
/// returned as it is.
pub fn structured(value: &Value) -> Cow<'_, Value> {
    let written = value.as_str().map(str::trim).filter(|text| text.starts_with(['[', '{', '(']));
    let parsed = written
        .and_then(|text| serde_json::from_str(text).ok().or_else(|| python_literal::parse(text)));
    parsed.filter(|parsed| check_nesting(parsed).is_ok()).map_or(Cow::Borrowed(value), Cow::Owned)
}

pub fn text(value: &Value, field: &str) -> Result<String, Message> {
    let not_text =
        || msg!("row-field-not-text", field = field, value = excerpt(&value.to_string()));
    match value {
        Value::String(text) if SPREADSHEET_ERRORS.contains(&&**text) => {
            Err(msg!("row-spreadsheet-error", field = field, value = text))
        }
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        // A list is taken for OpenAI's content parts.
        Value::Array(parts) => {
            parts.iter().map(|part| part["text"].as_str().ok_or_else(not_text)).collect()
        }
        Value::Object(cell) if let Some(Value::String(shown)) = cell.get(SHOWN_KEY) => {
            Ok(shown.clone())
        }
        Value::Null | Value::Object(_) => Err(not_text()),
    }
}

pub fn filled_text(value: &Value, field: &str) -> Result<String, Message> {
    Some(text(value, field)?)
        .filter(|text| !text.trim().is_empty())
        .ok_or_else(|| msg!("row-field-empty", field = field))
}

pub fn optional_text(record: &Record, column: &str) -> Result<String, Message> {
    find(record, column).map_or(Ok(String::new()), |value| text(value, column))
}

pub fn list(value: &Value, field: &str) -> Result<Vec<Value>, Message> {
    match structured(value).into_owned() {
        Value::Null => Ok(Vec::new()),
        Value::String(blank) if blank.trim().is_empty() => Ok(Vec::new()),
        Value::Array(items) => Ok(items),
        other => {
            Err(msg!("row-field-not-list", field = field, value = excerpt(&other.to_string())))
        }
    }
}

pub fn optional_list(record: &Record, column: &str) -> Result<Vec<Value>, Message> {
    find(record, column).map_or(Ok(Vec::new()), |value| list(value, column))
}

/// Returns a class's normalized name. Tools differ over `1` and `1.0`, and over `TRUE` and `true`,
/// so each such pair is one class.
pub fn class(value: &Value, field: &str) -> Result<String, Message> {
    let written = filled_text(value, field)?;
    let narrowed = narrow(written.trim());
    let name = if narrowed.parse::<f64>().is_ok() { &narrowed } else { written.trim() };
    let is_whole = |digits: &str| digits.parse::<i64>().is_ok();
    Ok(match name.split_once(['.', ',']) {
        Some((whole, "0" | "00")) if is_whole(whole) => whole.to_owned(),
        _ if ["true", "false"].iter().any(|flag| name.eq_ignore_ascii_case(flag)) => {
            name.to_lowercase()
        }
        _ => name.to_owned(),
    })
}
