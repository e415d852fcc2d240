//! The value of `data_path` and `valid_path`: one source of rows or several, each with its own options.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Params, Values, field};
use crate::io::allowed_paths::admit;
use crate::io::files::absolute;
use crate::msg;
use crate::util::i18n::{Message, excerpt, list, out_of_range};

/// A source is repeated up to this many rows.
const MAX_ROWS: u32 = 10_000_000;

/// The sources as they were typed. One is stored as a text, and several as an array.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "OneOrSeveral", into = "OneOrSeveral")]
pub struct DataPaths(pub Vec<String>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum OneOrSeveral {
    One(String),
    Several(Vec<String>),
}

impl From<OneOrSeveral> for DataPaths {
    fn from(stored: OneOrSeveral) -> DataPaths {
        match stored {
            OneOrSeveral::One(typed) => typed.as_str().into(),
            OneOrSeveral::Several(all) => DataPaths(all),
        }
    }
}

impl From<DataPaths> for OneOrSeveral {
    fn from(paths: DataPaths) -> OneOrSeveral {
        match paths.0.len() {
            0 | 1 => OneOrSeveral::One(paths.first().to_owned()),
            _ => OneOrSeveral::Several(paths.0),
        }
    }
}

impl From<&str> for DataPaths {
    fn from(typed: &str) -> DataPaths {
        DataPaths(Vec::from_iter((!typed.is_empty()).then(|| typed.to_owned())))
    }
}

impl PartialEq<&str> for DataPaths {
    fn eq(&self, typed: &&str) -> bool {
        self.0.len() <= 1 && self.first() == *typed
    }
}

impl DataPaths {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the first source as it was typed, or an empty text if there is none.
    pub fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    pub fn sources(&self) -> impl Iterator<Item = DataSource<'_>> {
        self.0.iter().map(|typed| DataSource::new(typed))
    }

    /// Whether there is more than a single path without options.
    pub fn is_mixture(&self) -> bool {
        self.0.len() > 1 || self.sources().any(|source| source.options.is_some())
    }

    /// Returns the last component of each path, for a title or a model card.
    pub fn names(&self) -> String {
        list(self.0.iter().map(|typed| last_component(typed)))
    }
}

pub fn last_component(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

/// One source, typed as `PATH` or `PATH#OPTIONS`. The options are joined by `&`, and encoded as in a
/// URL's query. A bare number among them is the number of rows to take.
#[derive(Clone, Copy)]
pub struct DataSource<'a> {
    pub path: &'a str,
    pub options: Option<&'a str>,
}

/// Whether a parameter may be set for one source alone.
fn is_per_source(name: &str) -> bool {
    name.ends_with("_column") || ["train_split", "valid_split", "hub"].contains(&name)
}

impl<'a> DataSource<'a> {
    /// A `#` is part of the path if that file exists, or if no options follow it.
    pub fn new(typed: &'a str) -> DataSource<'a> {
        let exists = || admit(&absolute(typed)).is_ok() && absolute(typed).exists();
        let are_options = |text: &str| text.contains('=') || text.parse::<i128>().is_ok();
        match typed.rsplit_once('#').filter(|(_, after)| are_options(after) && !exists()) {
            Some((path, options)) => DataSource { path, options: Some(options) },
            None => DataSource { path: typed, options: None },
        }
    }

    /// Writes the source again with another path.
    pub fn moved_to(self, path: &str) -> String {
        self.options.map_or(path.to_owned(), |options| format!("{path}#{options}"))
    }

    /// Returns `job` with this source's options in place of its own parameters, and the number of rows
    /// to take, if the source gives one. The option `max_rows` becomes `max_train_rows`.
    pub fn apply_to(self, job: &Params) -> Result<(Params, Option<usize>), Message> {
        let mut changes = Values::new();
        let mut rows = None;
        for (name, value) in form_urlencoded::parse(self.options.unwrap_or_default().as_bytes()) {
            if let (Some(count), "") = (super::parse_number::<i128>(&name), &*value) {
                let count = Some(count).filter(|count| (1..=MAX_ROWS.into()).contains(count));
                let outside = || out_of_range(&name, 1.0..=MAX_ROWS as f64);
                rows = Some(count.ok_or_else(outside)? as usize);
                continue;
            }
            let own = match &*name {
                "max_rows" => field("max_train_rows"),
                name => field(name).filter(|_| is_per_source(name)),
            };
            let own = own.ok_or_else(|| msg!("source-option-unknown", name = excerpt(&name)))?;
            match own.read(&value.as_ref().into())? {
                Value::Null => return Err(msg!("param-required", name = &*name)),
                value => changes.insert(own.name.clone(), value),
            };
        }
        let mut values = job.values();
        values.extend(changes);
        let mut params: Params =
            serde_json::from_value(values.into()).expect("each value was checked");
        params.data.reader_version = job.data.reader_version;
        Ok((params, rows))
    }
}
