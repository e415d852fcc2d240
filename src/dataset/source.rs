//! Which files a job's data is in.

use std::fs::File;
use std::io::{BufRead, Cursor, Read};
use std::path::PathBuf;

use super::{Record, Rows, encoding, json, table};
use crate::fault::{AtField, Fault};
use crate::files::{absolute, unreadable};
use crate::i18n::Message;
use crate::msg;
use crate::params::Data;

/// The `data_path` of the sample that is compiled in.
pub const SAMPLE: &str = "sample:intro";
const SAMPLE_TRAIN: &str = include_str!("../../samples/intro-train.jsonl");
const SAMPLE_VALID: &str = include_str!("../../samples/intro-valid.jsonl");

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
}

impl Sources {
    pub fn find(data: &Data) -> Result<Sources, Fault> {
        let train = Source::find("data_path", &data.data_path, SAMPLE_TRAIN)?;
        let valid = match (&data.valid_path, &train.place) {
            (Some(path), _) => Some(Source::find("valid_path", path, SAMPLE_VALID)?),
            (None, Place::BuiltIn(_)) => Some(Source::find("data_path", SAMPLE, SAMPLE_VALID)?),
            (None, Place::File(_)) => None,
        };
        Ok(Sources { train, valid })
    }

    /// Makes the paths mean the same to a trainer that starts in another folder.
    pub fn anchor(data: &mut Data) {
        for path in [Some(&mut data.data_path), data.valid_path.as_mut()].into_iter().flatten() {
            if path != SAMPLE && !path.is_empty() {
                *path = absolute(path).display().to_string();
            }
        }
    }
}

impl Source {
    fn find(field: &'static str, typed: &str, sample: &'static str) -> Result<Source, Fault> {
        let path = absolute(typed);
        if typed == SAMPLE {
            Ok(Source { field, place: Place::BuiltIn(sample) })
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

    /// The content decides the format, since `.json` and `.jsonl` are so often swapped.
    pub(super) fn records(&self) -> Result<Rows<Record>, Message> {
        let bytes: Box<dyn Read> = match &self.place {
            Place::File(path) => Box::new(File::open(path).map_err(|error| unreadable(path, error))?),
            Place::BuiltIn(text) => Box::new(Cursor::new(*text)),
        };
        let mut text = encoding::as_utf8(bytes, &self.name())?;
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
