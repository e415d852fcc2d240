//! Which files a job's data is in.

use std::fs::File;
use std::io::{BufRead, Cursor, Read};
use std::path::{Path, PathBuf};

use super::{Record, Rows, encoding, json, table};
use crate::fault::{AtField, Fault};
use crate::files::{absolute, unreadable};
use crate::i18n::{Message, list};
use crate::msg;
use crate::params::Data;

/// The `data_path` of the sample that is compiled in.
pub const SAMPLE: &str = "sample:intro";
const SAMPLE_TRAIN: &str = include_str!("../../samples/intro-train.jsonl");
const SAMPLE_VALID: &str = include_str!("../../samples/intro-valid.jsonl");

/// What a validation part is usually called.
pub const VALID_NAMES: &[&str] = &["valid", "validation", "val", "dev"];

#[derive(Clone, Debug)]
enum Place {
    File(PathBuf),
    BuiltIn(&'static str),
}

#[derive(Clone, Debug)]
pub struct Source {
    /// The parameter that named it.
    pub field: &'static str,
    place: Place,
}

pub struct Sources {
    pub train: Source,
    pub valid: Option<Source>,
    pub test: Option<Source>,
}

impl Sources {
    pub fn find(data: &Data) -> Result<Sources, Fault> {
        let given_valid = Sources::given_valid(data);
        let folder = absolute(&data.data_path);
        if data.data_path == SAMPLE || !folder.is_dir() {
            let train = Source::find("data_path", &data.data_path, SAMPLE_TRAIN)?;
            let own_valid = (data.data_path == SAMPLE)
                .then_some(Source { field: "data_path", place: Place::BuiltIn(SAMPLE_VALID) });
            return Ok(Sources { train, valid: given_valid?.or(own_valid), test: None });
        }
        let named = |name: &str, field| {
            let missing =
                || msg!("data-no-such-part", path = folder.as_path(), name = name, files = list(file_names(&folder)));
            part(&folder, &[name]).and_then(|part| part.ok_or_else(missing)).at(field)
        };
        let train = named(&data.train_split, "data_path")?;
        let valid = match (given_valid?, &data.valid_split) {
            (Some(given), _) => Some(given),
            (None, Some(name)) => Some(named(name, "valid_split")?),
            (None, None) => part(&folder, VALID_NAMES).at("data_path")?,
        };
        Ok(Sources { train, valid, test: part(&folder, &["test"]).at("data_path")? })
    }

    pub fn given_valid(data: &Data) -> Result<Option<Source>, Fault> {
        data.valid_path.as_ref().map(|path| Source::find("valid_path", path, SAMPLE_VALID)).transpose()
    }

    /// Makes the paths mean the same to a trainer that starts in another folder.
    pub fn anchor(data: &mut Data) {
        for path in [Some(&mut data.data_path), data.valid_path.as_mut()].into_iter().flatten() {
            if path != SAMPLE && path != crate::images::SAMPLE && !path.is_empty() {
                *path = absolute(path).display().to_string();
            }
        }
    }
}

fn file_names(folder: &Path) -> Vec<String> {
    let files = std::fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path().is_file());
    let mut names: Vec<String> = files.map(|entry| entry.file_name().display().to_string()).collect();
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    names
}

/// The file of a folder that is called `train.csv`, `poems_train.jsonl` or the like.
fn part(folder: &Path, names: &[&str]) -> Result<Option<Source>, Message> {
    let is_named = |file: &str, name: &str| {
        let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem).to_lowercase();
        stem.strip_suffix(&name.to_lowercase())
            .is_some_and(|before| before.is_empty() || before.ends_with(['_', '-', '.']))
    };
    let mut files = file_names(folder);
    files.retain(|file| names.iter().any(|name| is_named(file, name)));
    match &files[..] {
        [] => Ok(None),
        [file] => Ok(Some(Source { field: "data_path", place: Place::File(folder.join(file)) })),
        several => Err(msg!("data-part-ambiguous", name = names[0], files = list(several))),
    }
}

impl Source {
    fn find(field: &'static str, typed: &str, sample: &'static str) -> Result<Source, Fault> {
        let path = absolute(typed);
        if typed == SAMPLE {
            Ok(Source { field, place: Place::BuiltIn(sample) })
        } else if typed == crate::images::SAMPLE {
            Err(msg!("sample-other-task", sample = SAMPLE)).at(field)
        } else if path.is_file() {
            Ok(Source { field, place: Place::File(path) })
        } else if path.exists() {
            Err(msg!("data-not-a-file", path = path.as_path())).at(field)
        } else {
            Err(msg!("data-missing", path = path.as_path())).at(field)
        }
    }

    pub fn name(&self) -> String {
        match &self.place {
            Place::File(path) => path.file_name().unwrap_or_default().display().to_string(),
            Place::BuiltIn(_) => SAMPLE.to_owned(),
        }
    }

    pub(super) fn is_plain_text(&self) -> bool {
        let Place::File(path) = &self.place else { return false };
        path.extension()
            .is_none_or(|extension| ["txt", "text", "md"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
    }

    pub(super) fn text(&self) -> Result<encoding::Text, Message> {
        let bytes: Box<dyn Read> = match &self.place {
            Place::File(path) => Box::new(File::open(path).map_err(|error| unreadable(path, error))?),
            Place::BuiltIn(text) => Box::new(Cursor::new(*text)),
        };
        encoding::as_utf8(bytes, &self.name())
    }

    /// The content decides the format, since `.json` and `.jsonl` are so often swapped.
    pub(super) fn records(&self) -> Result<Rows<Record>, Message> {
        let mut text = self.text()?;
        let start = String::from_utf8_lossy(text.fill_buf().map_err(encoding::read_failed)?).into_owned();
        let named_json = self.name().to_lowercase().contains(".json");
        match start.trim_start().chars().next() {
            Some('[') if named_json || json::opens_array(&start) => Ok(json::array(text)),
            Some('{') => Ok(json::objects(text, &start)),
            _ if named_json => Ok(json::objects(text, &start)),
            _ => table::records(text, &start),
        }
    }
}
