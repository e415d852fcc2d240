//! Parses the JSON or YAML object of a job file.

use std::fmt;
use std::path::Path;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use crate::msg;
use crate::params::{GROUPS, Values, field};
use crate::util::i18n::Message;

/// Parses a text that was read from `path`.
pub fn values_of(text: &str, path: &Path) -> Result<Values, Message> {
    let malformed = |error: String| {
        msg!("cli-job-malformed", path = path, detail = error.lines().next().unwrap_or_default())
    };
    match serde_json::from_str::<Values>(text) {
        Err(_)
            if path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("json")) =>
        {
            let guessed = serde_saphyr::from_str::<Value>(text).unwrap_or_default();
            serde_saphyr::with_deserializer_from_str(text, |yaml| {
                AsTyped { guessed: &guessed }.deserialize(yaml)
            })
            .map_err(|error| malformed(error.to_string()))
        }
        json => json.map_err(|error| malformed(error.to_string())),
    }
}

/// Reads a parameter's value as the text that was typed. Left to guess, YAML makes `1.10` 1.1 and
/// `no` false.
struct AsTyped<'a> {
    /// This is the same object as YAML guesses it, which tells the lists from the single values.
    guessed: &'a Value,
}

impl<'de> DeserializeSeed<'de> for AsTyped<'_> {
    type Value = Values;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Values, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for AsTyped<'_> {
    type Value = Values;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("names with values")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Values, A::Error> {
        let mut values = Values::new();
        while let Some(name) = map.next_key::<String>()? {
            // Three groups share their name with a parameter, and so does AutoTrain's section `hub`,
            // so only the value can tell which is meant.
            let may_be_section = GROUPS.contains(&name.as_str()) || name == "hub";
            let guessed = &self.guessed[name.as_str()];
            let value = match (field(&name), may_be_section) {
                (Some(known), false) if !known.is_list && !guessed.is_array() => {
                    Value::from(map.next_value::<Option<String>>()?)
                }
                (None, true) => Value::Object(map.next_value_seed(AsTyped { guessed })?),
                _ => map.next_value::<Value>()?,
            };
            values.insert(name, value);
        }
        Ok(values)
    }
}
