//! Parses Python's lists and dictionaries and NumPy's arrays, as pandas saves them in a cell.

use serde_json::{Map, Value};

/// The parser's recursion limit. It is above every allowed nesting limit, and well within the
/// stack.
const MAX_DEPTH: u32 = 128;

/// Returns `None` unless the whole text is one literal.
pub fn parse(text: &str) -> Option<Value> {
    let mut parser = Parser { rest: text };
    parser.value(0).filter(|_| parser.rest.trim().is_empty())
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-._".contains(c));
        let word;
        (word, self.rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        word
    }

    fn value(&mut self, depth: u32) -> Option<Value> {
        let depth = Some(depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        match () {
            () if self.eat("[") => self.items("]", depth),
            () if self.eat("(") => self.items(")", depth),
            () if self.eat("{") => self.entries(depth),
            () if self.eat("'") || self.eat("u'") => self.string('\'').map(Value::from),
            () if self.eat("\"") => self.string('"').map(Value::from),
            () => match self.word() {
                "True" | "true" => Some(true.into()),
                "False" | "false" => Some(false.into()),
                "None" | "null" | "nan" | "NaN" => Some(Value::Null),
                wrapper if wrapper == "array" || wrapper.starts_with("np.") => {
                    let inner = self.eat("(").then(|| self.value(depth))??;
                    self.rest = self.rest.split_once(')')?.1;
                    Some(inner)
                }
                number => match number.parse::<i64>() {
                    Ok(whole) => Some(whole.into()),
                    Err(_) => serde_json::Number::from_f64(number.parse().ok()?).map(Value::Number),
                },
            },
        }
    }

    /// Parses the items of a list. Commas are optional, since NumPy prints none.
    fn items(&mut self, closing: &str, depth: u32) -> Option<Value> {
        let mut items = Vec::new();
        while !self.eat(closing) {
            items.push(self.value(depth)?);
            let is_spaced = self.rest.starts_with(char::is_whitespace);
            (self.eat(",") || is_spaced || self.rest.starts_with(closing)).then_some(())?;
        }
        Some(items.into())
    }

    fn entries(&mut self, depth: u32) -> Option<Value> {
        let mut entries = Map::new();
        while !self.eat("}") {
            let key = crate::params::plain(&self.value(depth)?);
            entries.insert(key, self.eat(":").then(|| self.value(depth))??);
            (self.eat(",") || self.rest.starts_with('}')).then_some(())?;
        }
        Some(entries.into())
    }

    fn string(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        loop {
            let (plain, rest) = self.rest.split_at(self.rest.find([quote, '\\'])?);
            text.push_str(plain);
            self.rest = &rest[1..];
            if rest.starts_with(quote) {
                return Some(text);
            }
            text.push(self.escaped()?);
        }
    }

    fn escaped(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        match letter {
            '\\' | '\'' | '"' | '/' => Some(letter),
            'n' => Some('\n'),
            'r' => Some('\r'),
            't' => Some('\t'),
            'x' => char::from_u32(self.hex(2)?),
            'U' => char::from_u32(self.hex(8)?),
            'u' => match self.hex(4)? {
                high @ 0xd800..0xdc00 => {
                    self.rest = self.rest.strip_prefix("\\u")?;
                    char::decode_utf16([high as u16, self.hex(4)? as u16]).next()?.ok()
                }
                code => char::from_u32(code),
            },
            _ => None,
        }
    }

    fn hex(&mut self, digits: usize) -> Option<u32> {
        let written;
        (written, self.rest) = self.rest.split_at_checked(digits)?;
        u32::from_str_radix(written, 16).ok()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_what_python_and_numpy_print() {
        for (printed, expected) in [
            (
                r#"[{'a': "it's", 'b': None}, (True, -1.5e-3,)]"#,
                json!([{"a": "it's", "b": null}, [true, -0.0015]]),
            ),
            (r"['中\n\'\x41\u4e2d\ud83d\ude00']", json!(["中\n'A中😀"])),
            ("['a' 'b'\n 'c']", json!(["a", "b", "c"])),
            (
                "{'t': array(['x'], dtype=object), 's': [np.int64(3), 1.]}",
                json!({"t": ["x"], "s": [3, 1.0]}),
            ),
        ] {
            assert_eq!(parse(printed), Some(expected), "{printed}");
        }
    }

    #[test]
    fn takes_nothing_that_it_would_garble() {
        for text in [
            "['a' ... 'z']",
            "['a''b']",
            "[see 1]",
            "[1] more",
            "{'a': 1 'b': 2}",
            "['a",
            &"[".repeat(100_000),
        ] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
