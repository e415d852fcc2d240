//! Writes another tool's datasets as the sources of `data_path` and `valid_path`.

use super::translation::Translation;
use crate::msg;

/// A job names at most this many datasets, which bounds what a short text can expand to.
const MAX_SOURCES: usize = 64;

/// Holds the parameter that lists the sources, and the option that names a source's split.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub param: &'static str,
    pub split_option: &'static str,
}

pub const TRAINING: Part = Part { param: "data_path", split_option: "train_split" };
pub const VALIDATION: Part = Part { param: "valid_path", split_option: "valid_split" };

#[derive(Default)]
pub struct Source {
    pub path: String,
    /// This many rows are sampled.
    pub rows: Option<u64>,
    pub options: Vec<(&'static str, String)>,
}

impl Source {
    /// Chooses a hub dataset's subset and split, unless Nibble would read that one anyway.
    pub fn choose_split(&mut self, part: Part, subset: Option<&str>, split: &str) {
        let name = subset.map_or_else(|| split.to_owned(), |subset| format!("{subset}:{split}"));
        if part == VALIDATION || name != "train" {
            self.options.push((part.split_option, name));
        }
    }

    /// Returns `PATH` or `PATH#OPTIONS`.
    fn written(&self) -> String {
        let mut encoder = form_urlencoded::Serializer::new(String::new());
        if let Some(rows) = self.rows {
            encoder.append_key_only(&rows.to_string());
        }
        for (name, value) in &self.options {
            encoder.append_pair(name, value);
        }
        // A colon means nothing among the options, and is easier to read as itself.
        let options = encoder.finish().replace("%3A", ":");
        if options.is_empty() { self.path.clone() } else { format!("{}#{options}", self.path) }
    }
}

/// Returns the names of the datasets, or refuses too many of them.
pub fn bounded(job: &mut Translation, names: Vec<String>) -> Vec<String> {
    if names.len() <= MAX_SOURCES {
        return names;
    }
    job.refuse(msg!("import-too-many-datasets", limit = MAX_SOURCES));
    Vec::new()
}

pub fn set(job: &mut Translation, part: Part, sources: &[Source]) {
    match sources {
        [] => {}
        [only] => job.set(part.param, only.written()),
        several => job.set(part.param, Vec::from_iter(several.iter().map(Source::written))),
    }
}
