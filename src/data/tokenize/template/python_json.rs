//! Formats a value as Python's `json.dumps` does, which is what `tojson` means in transformers.

use std::fmt::Write;

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind};
use serde_json::Value;

/// No template has a use for a wider indent, and a huge one would exhaust the memory.
const MAX_INDENT: usize = 16;

struct Style {
    is_ascii: bool,
    indent: Option<usize>,
    after_item: String,
    after_key: String,
}

pub fn dumps(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let mut value = serde_json::to_value(value)
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    let indent = options.get::<Option<usize>>("indent")?.map(|width| width.min(MAX_INDENT));
    let usual = [if indent.is_some() { "," } else { ", " }, ": "].map(str::to_owned);
    let given = options.get::<Option<Vec<String>>>("separators")?;
    let [after_item, after_key] = given.and_then(|pair| pair.try_into().ok()).unwrap_or(usual);
    let is_ascii = options.get::<Option<bool>>("ensure_ascii")? == Some(true);
    let mut text = String::new();
    Style { is_ascii, indent, after_item, after_key }.write(&value, 0, &mut text);
    Ok(text)
}

impl Style {
    fn write(&self, value: &Value, depth: usize, text: &mut String) {
        match value {
            Value::Array(items) => {
                self.write_entries(['[', ']'], items.iter().map(|item| (None, item)), depth, text)
            }
            Value::Object(entries) => {
                let entries = entries.iter().map(|(key, item)| (Some(key.as_str()), item));
                self.write_entries(['{', '}'], entries, depth, text)
            }
            Value::String(string) => self.write_string(string, text),
            Value::Number(number) if number.is_f64() => {
                text.push_str(&float(number.as_f64().unwrap_or_default()))
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => text.push_str(&value.to_string()),
        }
    }

    fn write_entries<'a>(
        &self,
        [opening, closing]: [char; 2],
        entries: impl ExactSizeIterator<Item = (Option<&'a str>, &'a Value)>,
        depth: usize,
        text: &mut String,
    ) {
        let indent = self.indent.filter(|_| entries.len() > 0);
        let new_line = |depth: usize| {
            indent.map(|width| format!("\n{}", " ".repeat(width * depth))).unwrap_or_default()
        };
        text.push(opening);
        for (at, (key, item)) in entries.enumerate() {
            text.push_str(if at > 0 { &self.after_item } else { "" });
            text.push_str(&new_line(depth + 1));
            if let Some(key) = key {
                self.write_string(key, text);
                text.push_str(&self.after_key);
            }
            self.write(item, depth + 1, text);
        }
        text.push_str(&new_line(depth));
        text.push(closing);
    }

    fn write_string(&self, string: &str, text: &mut String) {
        for character in Value::from(string).to_string().chars() {
            if character < '\u{7f}' || !self.is_ascii {
                text.push(character);
                continue;
            }
            for unit in character.encode_utf16(&mut [0; 2]) {
                write!(text, "\\u{unit:04x}").expect("a string takes any text");
            }
        }
    }
}

/// Formats a float as Python does, whose exponents have a sign and at least two digits.
fn float(number: f64) -> String {
    let text = format!("{number:?}");
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::data::tokenize::template::Engine;
    use crate::params::ReaderVersion;

    #[test]
    fn tojson_writes_what_python_does() {
        let engine = Engine::new(&Value::Null, jiff::ZonedDateTime::now(), ReaderVersion::V2);
        let dumps = |value: Value, options: &str| {
            let template = engine.compile(&format!("{{{{ messages | tojson({options}) }}}}"));
            template.unwrap().render(value, &[], false, &Default::default()).unwrap()
        };
        assert_eq!(
            dumps(json!({"z": "<中,>", "a": [1, {}]}), ""),
            r#"{"z": "<中,>", "a": [1, {}]}"#
        );
        assert_eq!(dumps(json!([1, {}]), "indent=4"), "[\n    1,\n    {}\n]");
        let options = "sort_keys=true, ensure_ascii=true, separators=(',', ':')";
        assert_eq!(
            dumps(json!({"z": "中🙂", "a": [1e-7, 1e16, 2.0]}), options),
            r#"{"a":[1e-07,1e+16,2.0],"z":"\u4e2d\ud83d\ude42"}"#
        );
    }
}
