//! Reads and checks single settings of a `config.json`.

use serde_json::Value;

use crate::msg;
use crate::util::i18n::Message;

pub fn unsupported(name: &str, value: &Value) -> Message {
    msg!(
        "model-setting-unsupported",
        name = name,
        value = crate::util::i18n::excerpt(&value.to_string())
    )
}

/// Reads a dimension, which must be positive and so small that a product of two cannot overflow.
pub fn size(config: &Value, name: &str) -> Result<i64, Message> {
    config[name]
        .as_i64()
        .filter(|size| (1..1 << 31).contains(size))
        .ok_or_else(|| unsupported(name, &config[name]))
}

pub fn optional_size(config: &Value, name: &str) -> Result<Option<i64>, Message> {
    (!config[name].is_null()).then(|| size(config, name)).transpose()
}

pub fn size_or(config: &Value, name: &str, default: i64) -> Result<i64, Message> {
    Ok(optional_size(config, name)?.unwrap_or(default))
}

/// Reads a number, which must be positive if it is given.
pub fn optional_positive(config: &Value, name: &str) -> Result<Option<f64>, Message> {
    let given = &config[name];
    let number = given.as_f64().filter(|number| *number > 0.0);
    if number.is_some() || given.is_null() { Ok(number) } else { Err(unsupported(name, given)) }
}

/// Refuses any other value than the one that Nibble runs, which is also the default.
pub fn require(config: &Value, name: &str, supported: impl Into<Value>) -> Result<(), Message> {
    if config[name].is_null() || config[name] == supported.into() {
        Ok(())
    } else {
        Err(unsupported(name, &config[name]))
    }
}

/// Fills in the settings that `config` lacks, as a family's configuration class in transformers does.
pub fn with_defaults(config: &Value, defaults: Value) -> Value {
    let given = config.as_object().cloned().unwrap_or_default();
    let Value::Object(defaults) = defaults else { return given.into() };
    defaults.into_iter().chain(given).collect()
}
