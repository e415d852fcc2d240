//! Reads a cell that holds any number of labels, for multi-label classification.

use serde_json::Value;

use super::cell;
use crate::data::formats::Record;
use crate::msg;
use crate::util::i18n::{Message, excerpt};

pub const SEPARATORS: [char; 6] = [',', ';', '|', '，', '；', '、'];

/// How a column writes each row's labels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LabelFormat {
    /// A cell is a list of labels, or a single label.
    List,
    /// A cell is a multi-hot vector of this length, whose positions are the labels.
    MultiHot(usize),
    /// A cell is a text with separators between the labels.
    #[default]
    Separated,
}

fn as_flag(value: &Value) -> Option<bool> {
    match &*cell::class(value, "").ok().filter(|_| !value.is_string())? {
        "1" | "true" => Some(true),
        "0" | "false" => Some(false),
        _ => None,
    }
}

impl LabelFormat {
    pub fn of(records: &[&Record], column: &str) -> LabelFormat {
        let cells = records.iter().filter_map(|record| cell::find(record, column));
        let lists =
            Vec::from_iter(cells.filter_map(|value| cell::structured(value).as_array().cloned()));
        let Some(width) = lists.first().map(Vec::len) else { return LabelFormat::Separated };
        let is_multi_hot = |list: &Vec<Value>| {
            list.len() == width && list.iter().all(|item| as_flag(item).is_some())
        };
        // The ids 0 and 1 are never repeated in a list, and seldom both in every one.
        let count = lists.iter().filter(|list| is_multi_hot(list)).count();
        if width > 1 && 10 * count >= 9 * lists.len() {
            LabelFormat::MultiHot(width)
        } else {
            LabelFormat::List
        }
    }

    /// Returns a cell's labels, sorted and without repeats.
    pub fn read(self, value: &Value, field: &str) -> Result<Vec<String>, Message> {
        let is_broken_list = |text: &str| ["['", "[\""].iter().any(|start| text.starts_with(start));
        let class = |item: &Value| cell::class(item, field);
        let mut labels: Vec<String> = match (&*cell::structured(value), self) {
            (Value::String(text), _) if text.trim().is_empty() => {
                return Err(msg!("row-labels-blank", field = field));
            }
            (given, LabelFormat::MultiHot(width)) => {
                let items = given.as_array().filter(|items| items.len() == width);
                let flags =
                    items.and_then(|items| items.iter().map(as_flag).collect::<Option<Vec<_>>>());
                let flags =
                    flags.ok_or_else(|| msg!("row-not-multi-hot", field = field, count = width))?;
                (0..width).filter(|&at| flags[at]).map(|at| at.to_string()).collect()
            }
            (Value::Array(items), _) => items.iter().map(class).collect::<Result<_, _>>()?,
            (Value::String(text), _) if is_broken_list(text.trim_start()) => {
                return Err(msg!("row-field-not-list", field = field, value = excerpt(text)));
            }
            (Value::String(text), LabelFormat::Separated) => {
                let parts = text.split(SEPARATORS).filter(|part| !part.trim().is_empty());
                parts.map(|part| class(&part.into())).collect::<Result<_, _>>()?
            }
            (single, _) => vec![class(single)?],
        };
        labels.sort_unstable();
        labels.dedup();
        Ok(labels)
    }
}
