//! Defines an amendment, which is Jinja that Nibble puts around a model's chat template.
//!
//! Whatever a template lacks is made up for in Jinja, and never in Rust. The amended template is
//! saved with the result, so every tool that loads it renders what was trained. The snippets keep
//! to what Jinja2, minijinja and llama.cpp's engine have in common. They pass a joined list through
//! `list`, since minijinja joins lazily and would then walk the list for each index.

use serde_json::Value;

use super::Remark;

/// Returns the text of a snippet in `jinja/`, with each `$NAME` replaced by a JSON value, which is
/// also a Jinja literal. `$END_OF_TURNS` closes a loop that collects new turns in `nibble.messages`.
macro_rules! snippet {
    ($file:literal $(, $name:ident = $value:expr)* $(,)?) => {
        include_str!(concat!("jinja/", $file, ".jinja"))
            .replace("$END_OF_TURNS\n", include_str!("jinja/end_of_turns.jinja"))
            $(.replace(concat!("$", stringify!($name)), &$crate::data::tokenize::template::amendment::literal($value)))*
    };
}
pub(super) use snippet;

pub fn literal(value: impl Into<Value>) -> String {
    match value.into() {
        Value::Null => "none".to_owned(),
        value => value.to_string(),
    }
}

#[derive(Clone, Default)]
pub struct Amendment {
    pub before: String,
    pub after: String,
    /// What the user is told about the rows that this amendment changes.
    pub remark: Option<Remark>,
}

impl Amendment {
    /// Makes an amendment that only changes the variables that the template reads.
    pub fn prelude(before: String, remark: Option<Remark>) -> Amendment {
        Amendment { before, after: String::new(), remark }
    }

    pub fn around(&self, source: &str) -> String {
        if self.after.is_empty() {
            return format!("{}{source}", self.before);
        }
        // Jinja drops a template's last line break. The empty expression keeps the tag that follows
        // it from stripping any more whitespace.
        let source = source.strip_suffix('\n').unwrap_or(source);
        format!("{}{source}{{{{ '' }}}}{}", self.before, self.after)
    }
}
