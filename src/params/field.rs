//! Reads a parameter's declaration back from its JSON Schema, and validates values against it.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde_json::Value;

use super::{Modality, Task, Values};
use crate::msg;
use crate::util::i18n::{Lang, Message, excerpt, list, out_of_range};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldKind {
    Bool,
    Integer,
    Number,
    #[default]
    Text,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Field {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub group: &'static str,
    #[serde(skip)]
    pub kind: FieldKind,
    #[serde(skip)]
    pub schema: Value,
    pub default: Value,
    #[serde(rename = "enum")]
    pub choices: Vec<Value>,
    pub minimum: Option<f64>,
    pub maximum: Option<f64>,
    pub exclusive_minimum: Option<f64>,
    pub exclusive_maximum: Option<f64>,
    pub max_length: Option<usize>,
    #[serde(rename = "x-aliases")]
    pub aliases: Vec<String>,
    /// The parameter has an effect only while each parameter named here holds one of the listed
    /// values.
    #[serde(rename = "x-when")]
    pub when: BTreeMap<String, Vec<Value>>,
    /// The parameter has no effect while a parameter named here holds one of the listed values.
    #[serde(rename = "x-unless")]
    pub unless: BTreeMap<String, Vec<Value>>,
    /// These values are known from other tools. Each has the key of the message that says why it is
    /// refused. A final `*` stands for any ending.
    #[serde(rename = "x-refused")]
    pub refused: BTreeMap<String, String>,
    /// This maps other spellings to the parameter's choices.
    #[serde(rename = "x-synonyms")]
    pub synonyms: BTreeMap<String, String>,
    #[serde(rename = "x-required")]
    pub required: bool,
    /// The value is free text, which is kept exactly as typed.
    #[serde(rename = "x-multiline")]
    pub multiline: bool,
    /// The value is a comma-separated list. An array is accepted too.
    #[serde(rename = "x-list")]
    pub is_list: bool,
    /// The parameter takes one text or an array of them, as a repeated flag or several inputs give.
    #[serde(rename = "x-repeatable")]
    pub is_repeatable: bool,
    /// The parameter is accepted from scripts, but is of no use on the form.
    #[serde(rename = "x-scripts-only")]
    pub scripts_only: bool,
    #[serde(rename = "x-may-change-on-resume")]
    pub may_change_on_resume: bool,
}

/// These parameters have no effect on boosted trees, since they concern batches, gradients or
/// tensors.
const UNUSED_BY_TREES: &str = "shuffle drop_last num_workers train_batch_size \
    gradient_accumulate_step lr_scheduler warmup_ratio warmup_steps optimizer weight_decay max_grad_norm \
    mixed_precision valid_batch_size tuner device use_cpu num_processes split_batches";

const MAX_REPEATS: usize = 64;
const LARGEST_INTEGER: f64 = u32::MAX as f64;

/// Parses a number. It may have the full-width digits and signs that a Chinese input method types.
pub fn parse_number<N: std::str::FromStr>(typed: &str) -> Option<N> {
    let to_ascii = |c: char| match c {
        '！'..='～' => {
            char::from_u32(u32::from(c) - u32::from('！') + u32::from('!')).unwrap_or(c)
        }
        '。' => '.',
        _ => c,
    };
    String::from_iter(typed.trim().chars().map(to_ascii)).parse().ok()
}

/// Returns a value as a person would type it.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

impl Field {
    pub(super) fn of_group<Group: JsonSchema>(group: &'static str) -> Vec<Field> {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
        let schema = settings.into_generator().into_root_schema_for::<Group>().to_value();
        let properties = schema["properties"].as_object().expect("a group is a struct");
        properties.iter().map(|(name, schema)| Field::from_schema(group, name, schema)).collect()
    }

    fn from_schema(group: &'static str, name: &str, schema: &Value) -> Field {
        let mut field = Field::deserialize(schema).expect("a well-formed declaration");
        field.choices.retain(|choice| !choice.is_null());
        // An optional field's type is `[type, "null"]`.
        let kind = match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
            Some("boolean") => FieldKind::Bool,
            Some("integer") => FieldKind::Integer,
            Some("number") => FieldKind::Number,
            _ => FieldKind::Text,
        };
        if kind == FieldKind::Integer {
            field.maximum.get_or_insert(LARGEST_INTEGER);
        }
        if group == "ema" || UNUSED_BY_TREES.split_whitespace().any(|idle| idle == name) {
            field.unless.insert("model".into(), vec![super::TREES.into()]);
        }
        Field { name: name.to_owned(), group, kind, schema: schema.clone(), ..field }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.aliases)
    }

    pub fn label(&self, lang: Lang) -> String {
        lang.text(&format!("param-{}", self.name))
    }

    /// Returns an attribute of the locale entry: `help`, `absent` (what no value means) or
    /// `choice-VALUE`.
    pub fn wording(&self, lang: Lang, attribute: &str) -> Option<String> {
        lang.attribute(&format!("param-{}", self.name), attribute)
    }

    /// Returns the `help` or `absent` attribute that is written for the task, else the one for its
    /// modality, else the general one.
    pub fn wording_for(&self, task: Task, lang: Lang, attribute: &str) -> Option<String> {
        let modality = match task.spec().modality {
            Modality::Text => "text",
            Modality::Image => "image",
            Modality::Table => "table",
        };
        let names =
            [format!("{attribute}-{task}"), format!("{attribute}-{modality}"), attribute.into()];
        names.iter().find_map(|name| self.wording(lang, name))
    }

    pub fn applies(&self, job: &Values) -> bool {
        let holds = |(name, values): (&String, &Vec<Value>)| {
            job.get(name).is_some_and(|value| values.contains(value))
        };
        self.when.iter().all(holds) && !self.unless.iter().any(holds)
    }

    /// Whether the parameter sets how long training lasts.
    pub fn is_length(&self) -> bool {
        ["epochs", "max_steps"].contains(&&*self.name)
    }

    pub fn is_on_form(&self) -> bool {
        !self.scripts_only
    }

    /// Returns the conditions under which the parameter applies, such as `quant_bits = 4`.
    pub fn conditions(&self) -> Vec<Message> {
        let condition = |key: &str, name: &String, values: &[Value]| {
            let choice = |value: &Value| msg!("choice", name = name, value = plain(value));
            let any = values
                .iter()
                .map(choice)
                .reduce(|first, second| msg!("either", first = first, second = second));
            any.map(|values| msg!(key, name = name, values = values))
        };
        let when = self.when.iter().map(|(name, values)| condition("condition-is", name, values));
        let unless =
            self.unless.iter().map(|(name, values)| condition("condition-is-not", name, values));
        when.chain(unless).flatten().collect()
    }

    /// Returns the bounds that the parameter declares for its numbers.
    pub fn bounds(&self) -> (Bound<f64>, Bound<f64>) {
        let bound = |included: Option<f64>, excluded: Option<f64>| {
            included
                .map(Bound::Included)
                .or(excluded.map(Bound::Excluded))
                .unwrap_or(Bound::Unbounded)
        };
        let maximum = self.maximum.filter(|&high| high != LARGEST_INTEGER);
        (bound(self.minimum, self.exclusive_minimum), bound(maximum, self.exclusive_maximum))
    }

    /// Returns a value as a page shows it: in its words if it has any, and otherwise as it is typed.
    pub fn words(&self, value: &Value, lang: Lang) -> String {
        let has_words = self.kind == FieldKind::Bool || !self.choices.is_empty();
        let items = if self.is_repeatable { Field::items(value) } else { vec![value.clone()] };
        let words =
            |text: String| lang.choice(&self.name, &text).filter(|_| has_words).unwrap_or(text);
        list(items.iter().map(plain).map(words))
    }

    /// Converts a value from JSON, a form or a flag to this field's type. Null means that none was
    /// given.
    pub fn read(&self, given: &Value) -> Result<Value, Message> {
        if !self.is_repeatable {
            return self.read_single(given);
        }
        let items = Field::items(given).into_iter().map(|item| self.read_single(&item));
        let mut items = items.collect::<Result<Vec<_>, _>>()?;
        items.retain(|item| !item.is_null());
        match items.len() {
            0 | 1 => Ok(items.pop().unwrap_or_default()),
            2..=MAX_REPEATS => Ok(items.into()),
            _ => Err(msg!("value-too-many", limit = MAX_REPEATS)),
        }
    }

    /// Returns the items of a repeatable parameter's value, whose array may be written as JSON text.
    pub fn items(given: &Value) -> Vec<Value> {
        match given {
            Value::Array(items) => items.iter().flat_map(Field::items).collect(),
            Value::String(text) => {
                serde_json::from_str(text).unwrap_or_else(|_| vec![given.clone()])
            }
            single => vec![single.clone()],
        }
    }

    fn read_single(&self, given: &Value) -> Result<Value, Message> {
        let typed = match given {
            Value::Array(items) if self.is_list => {
                items.iter().map(plain).collect::<Vec<_>>().join(",")
            }
            Value::Array(_) | Value::Object(_) => return Err(msg!("value-not-single")),
            // YAML reads `on`, `off` and `no` as booleans, and other tools take booleans for these.
            Value::Bool(flag) if self.kind == FieldKind::Text => {
                self.choice_for(*flag).unwrap_or_else(|| flag.to_string())
            }
            single => plain(single),
        };
        let text = typed.trim();
        if text.is_empty() {
            return Ok(Value::Null);
        }
        let value = match self.kind {
            FieldKind::Bool => Value::Bool(read_bool(text)?),
            FieldKind::Integer | FieldKind::Number => self.read_number(text)?,
            FieldKind::Text if self.multiline => Value::from(typed.replace("\r\n", "\n")),
            FieldKind::Text if text.contains(char::is_control) => {
                return Err(msg!("value-has-control"));
            }
            FieldKind::Text if self.choices.is_empty() => Value::from(text),
            FieldKind::Text => {
                let choice = text.to_lowercase();
                Value::from(self.synonyms.get(&choice.replace(' ', "")).unwrap_or(&choice).as_str())
            }
        };
        let typed = plain(&value);
        let covers = |known: &str| {
            known.strip_suffix('*').map_or(typed == known, |start| typed.starts_with(start))
        };
        if let Some((_, key)) = self.refused.iter().find(|(known, _)| covers(known)) {
            return Err(msg!(key, value = excerpt(text)));
        }
        if !self.choices.is_empty() && !self.choices.contains(&value) {
            let choices = list(self.choices.iter().map(plain));
            return Err(msg!("value-not-a-choice", value = excerpt(text), choices = choices));
        }
        // A line break counts once, although a browser sends it as two characters.
        match self.max_length {
            Some(limit) if typed.trim().chars().count() > limit => {
                Err(msg!("value-too-long", limit = limit))
            }
            _ => Ok(value),
        }
    }

    fn choice_for(&self, flag: bool) -> Option<String> {
        self.choices.iter().map(plain).find(|choice| read_bool(choice) == Ok(flag))
    }

    fn read_number(&self, text: &str) -> Result<Value, Message> {
        let number = parse_number::<f64>(text).filter(|number| number.is_finite());
        let number = number.ok_or_else(|| msg!("value-not-number", value = excerpt(text)))?;
        if self.kind == FieldKind::Integer && number.fract() != 0.0 {
            return Err(msg!("value-not-whole", value = excerpt(text)));
        }
        if self.choices.is_empty() && !self.bounds().contains(&number) {
            return Err(out_of_range(text, self.bounds()));
        }
        if let Some(largest) = self.maximum.filter(|&high| self.choices.is_empty() && number > high)
        {
            return Err(out_of_range(text, ..=largest));
        }
        Ok(if self.kind == FieldKind::Integer {
            Value::from(number as i64)
        } else {
            Value::from(number)
        })
    }
}

pub(super) fn read_bool(text: &str) -> Result<bool, Message> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(msg!("value-not-bool", value = excerpt(text))),
    }
}
