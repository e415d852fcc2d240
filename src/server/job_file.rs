//! Reads parameters from a JSON or YAML file, which holds one flat object or an object for each
//! group. It also reads a run's `job.json` and AutoTrain's job files.

use std::fmt;
use std::path::Path;

use nibble::msg;
use nibble::params::{self, GROUPS, Request, Values};
use nibble::protocol::check_format;
use nibble::util::i18n::Message;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

pub fn read(path: &Path) -> Result<Request, Message> {
    parse(&nibble::io::text::read_text(path)?, path)
}

pub fn parse(text: &str, path: &Path) -> Result<Request, Message> {
    let malformed = |error: String| {
        msg!("cli-job-malformed", path = path, detail = error.lines().next().unwrap_or_default())
    };
    let mut values: Values = match serde_json::from_str(text) {
        Err(_)
            if path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("json")) =>
        {
            serde_saphyr::from_str::<Yaml>(text).map_err(|error| malformed(error.to_string()))?.0
        }
        json => json.map_err(|error| malformed(error.to_string()))?,
    };
    if let Some(request) = params::from_autotrain(&values) {
        return Ok(request);
    }
    let version = values.remove("format_version");
    check_format(path, version.as_ref().unwrap_or(&Value::Null))?;
    let flat = values.into_iter().flat_map(|(name, value)| match value {
        Value::Object(group) if GROUPS.contains(&name.as_str()) => group.into_iter().collect(),
        single => vec![(name, single)],
    });
    Ok(if version.is_some() { Request::inheriting(flat) } else { Request::new(flat) })
}

/// Reads a parameter's value as the text that was typed. Left to guess, YAML makes `1.10` 1.1 and
/// `no` false.
struct Yaml(Values);

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Yaml, D::Error> {
        deserializer.deserialize_map(Yaml(Values::new()))
    }
}

impl<'de> Visitor<'de> for Yaml {
    type Value = Yaml;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("names with values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Yaml, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            // Three groups share their name with a parameter, and so does AutoTrain's section `hub`,
            // so only the value can tell which is meant.
            let may_be_section = GROUPS.contains(&name.as_str()) || name == "hub";
            let value = match (params::field(&name), may_be_section) {
                (Some(field), false) if !field.is_list => {
                    map.next_value::<Option<String>>()?.into()
                }
                (None, true) => Value::Object(map.next_value::<Yaml>()?.0),
                _ => map.next_value()?,
            };
            self.0.insert(name, value);
        }
        Ok(self)
    }
}
