//! Reads the options that the routes of OpenAI's API share, and accounts for those that have no effect.

use nibble::msg;
use nibble::params::Values;
use nibble::util::error::{AtField, FieldError};
use nibble::util::i18n::excerpt;
use serde_json::{Value, json};

use crate::web::api::listing::{number_in, positive_integer};

/// These options only label a request, and ask for nothing.
const LABELS: &str = "model user metadata safety_identifier prompt_cache_key";
const MAX_CHOICES: u32 = 16;
const MAX_TOP_LOGPROBS: f64 = 20.0;

pub fn given<'a>(values: &'a Values, name: &str) -> Option<&'a Value> {
    values.get(name).filter(|value| !value.is_null())
}

/// Returns the options that are set and are in none of the space-separated `known` lists.
pub fn unused(values: &Values, known: &[&str]) -> Vec<String> {
    let is_known = |name: &str| {
        known
            .iter()
            .chain([&LABELS])
            .flat_map(|names| names.split_whitespace())
            .any(|own| own == name)
    };
    let is_unset =
        |value: &Value| [json!(null), json!(false), json!([]), json!({})].contains(value);
    values
        .iter()
        .filter(|(name, value)| !is_known(name) && !is_unset(value))
        .map(|(name, _)| excerpt(name))
        .collect()
}

pub fn choices(values: &Values) -> Result<u32, FieldError> {
    Ok(positive_integer(values, "n", MAX_CHOICES)?.unwrap_or(1))
}

pub fn top_logprobs(values: &Values, name: &str) -> Result<Option<usize>, FieldError> {
    Ok(number_in(values, name, 0.0..=MAX_TOP_LOGPROBS)?.map(|count| count as usize))
}

/// Returns the JSON Schema that `response_format` asks for, if it asks for JSON.
pub fn response_schema(values: &Values) -> Result<Option<Value>, FieldError> {
    let Some(format) = given(values, "response_format") else { return Ok(None) };
    match (format["type"].as_str(), &format["json_schema"]["schema"]) {
        (Some("text"), _) => Ok(None),
        (Some("json_object"), _) => Ok(Some(json!({"type": "object"}))),
        (Some("json_schema"), schema @ Value::Object(_)) => Ok(Some(schema.clone())),
        _ => Err(msg!("openai-bad-response-format")).at("response_format"),
    }
}
