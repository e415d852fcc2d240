//! Defines the Fluent functions by which a text names a parameter or one of its values.
//!
//! Pages show a parameter's label and a value's words. The command line, the API and the docs show
//! the names that a script would type.

use fluent_bundle::concurrent::FluentBundle;
use fluent_bundle::{FluentResource, FluentValue};

use super::{Lang, Language};

/// This noncharacter stands beside a name in Chinese text, until [`space_out`] has seen its neighbours.
const GAP: char = '\u{fdd0}';

impl Lang {
    /// Returns a parameter's label on a page, and otherwise its name.
    fn field(self, name: &str) -> Option<String> {
        self.format(&format!("param-{name}"), None, None).filter(|_| self.uses_labels)
    }

    /// Returns the words for a parameter's value, if it has any and this text is for a page.
    pub fn choice(self, name: &str, value: &str) -> Option<String> {
        let words = match value {
            "true" => Some(self.text("value-on")),
            "false" => Some(self.text("value-off")),
            _ => self.attribute(&format!("param-{name}"), &format!("choice-{value}")),
        };
        words.filter(|_| self.uses_labels)
    }

    /// Puts words in quotation marks, or else sets `raw` into the sentence.
    fn mention(self, words: Option<String>, raw: &str) -> String {
        match (words, self.language) {
            (Some(words), _) => format!("“{words}”"),
            (None, Language::English) => raw.to_owned(),
            (None, Language::Chinese) => format!("{GAP}{raw}{GAP}"),
        }
    }

    fn setting(self, name: &str, value: &str) -> String {
        let Some(label) = self.field(name) else { return format!("{name} = {value}") };
        let value = self.choice(name, value).unwrap_or_else(|| value.to_owned());
        match self.language {
            Language::English => format!("{label}: {value}"),
            Language::Chinese => format!("{label}：{value}"),
        }
    }
}

/// Adds `FIELD(name)`, `CHOICE(name, value)` and `SETTING(name, value)`.
pub(super) fn add_functions(bundle: &mut FluentBundle<FluentResource>, lang: Lang) {
    type Function = fn(Lang, &str, &str) -> String;
    let functions: [(&str, Function); 3] = [
        ("FIELD", |lang, name, _| lang.mention(lang.field(name), name)),
        ("CHOICE", |lang, name, value| lang.mention(lang.choice(name, value), value)),
        ("SETTING", Lang::setting),
    ];
    for (id, function) in functions {
        let added = bundle.add_function(id, move |arguments, _| {
            let [name, value] = [0, 1].map(|at| match arguments.get(at) {
                Some(FluentValue::String(text)) => text.to_string(),
                Some(FluentValue::Number(number)) => number.as_string().into_owned(),
                _ => String::new(),
            });
            function(lang, &name, &value).into()
        });
        added.expect("each function is added once");
    }
}

/// Puts a space between a Latin name and the Chinese word beside it, but none beside punctuation.
pub(super) fn space_out(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len());
    for piece in text.split(GAP) {
        if spaced.ends_with(char::is_alphanumeric) && piece.starts_with(char::is_alphanumeric) {
            spaced.push(' ');
        }
        spaced += piece;
    }
    spaced
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::msg;

    #[test]
    fn a_page_has_labels_and_words_where_a_script_has_names() {
        let setting = msg!("setting", name = "quant_bits", value = "8");
        assert_eq!(setting.render(Lang::EN), "quant_bits = 8");
        assert_eq!(setting.render(Lang::EN.with_labels()), "Bits: 8 bits");
        let required = msg!("param-required", name = "model");
        assert_eq!(required.render(Lang::ZH), "必须填写 model。");
        assert_eq!(required.render(Lang::ZH.with_labels()), "必须填写“模型”。");
        let unknown = msg!("param-required", name = "repo");
        assert_eq!(unknown.render(Lang::ZH.with_labels()), "必须填写 repo。");
    }
}
