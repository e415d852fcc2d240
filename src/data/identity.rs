//! Fills the model's name and author into the rows that have placeholders for them.

use serde_json::Value;

use crate::data::formats::Record;
use crate::metrics::has_ideographs;
use crate::msg;
use crate::params::Params;
use crate::util::i18n::Message;

/// Each placeholder, in both of its spellings, with the parameter that fills it.
const PLACEHOLDERS: [([&str; 2], &str); 2] =
    [(["{{name}}", "{{NAME}}"], "model_name"), (["{{author}}", "{{AUTHOR}}"], "model_author")];

pub struct Identity([Option<String>; 2]);

fn any_text(value: &Value, holds: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => holds(text),
        Value::Array(items) => items.iter().any(|item| any_text(item, holds)),
        Value::Object(fields) => fields.values().any(|field| any_text(field, holds)),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

fn replace(value: &mut Value, placeholder: &str, name: &str) {
    match value {
        Value::String(text) if text.contains(placeholder) => {
            *text = text.replace(placeholder, name)
        }
        Value::Array(items) => items.iter_mut().for_each(|item| replace(item, placeholder, name)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|own| replace(own, placeholder, name))
        }
        Value::String(_) | Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

impl Identity {
    pub fn of(params: &Params) -> Identity {
        let given = [&params.data.model_name, &params.data.model_author];
        Identity(given.map(|name| name.clone().filter(|_| params.job.task.writes_text())))
    }

    /// A name of the form `中文|English` has one spelling for rows with Chinese in them, and one for
    /// the others.
    pub fn fill(&self, mut record: Record) -> Record {
        for ((spellings, _), given) in PLACEHOLDERS.iter().zip(&self.0) {
            let Some(given) = given else { continue };
            let name = match given.split_once('|') {
                Some((chinese, _))
                    if record.values().any(|cell| any_text(cell, &has_ideographs)) =>
                {
                    chinese
                }
                Some((_, english)) => english,
                None => given,
            };
            for cell in record.values_mut() {
                spellings.iter().for_each(|placeholder| replace(cell, placeholder, name.trim()));
            }
        }
        record
    }

    /// Returns the parameters whose placeholders stand in these rows and have no value, each with a
    /// message that says so.
    pub fn unfilled(&self, records: &[&Record], path: &str) -> Vec<(&'static str, Message)> {
        let unset = PLACEHOLDERS.iter().zip(&self.0).filter(|(_, given)| given.is_none());
        let found = unset.filter(|((spellings, _), _)| {
            let has_it = |text: &str| spellings.iter().any(|own| text.contains(own));
            records.iter().flat_map(|record| record.values()).any(|cell| any_text(cell, &has_it))
        });
        let say = |(spellings, name): &([&str; 2], &'static str)| {
            (
                *name,
                msg!("data-placeholder-unfilled", path = path, mark = spellings[0], name = *name),
            )
        };
        found.map(|(placeholder, _)| say(placeholder)).collect()
    }
}
