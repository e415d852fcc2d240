//! Reads the `configs` of a dataset card, the YAML at the top of a `README.md`, which say which
//! files are which split.

use std::collections::HashSet;
use std::io::Read;

use glob::{MatchOptions, Pattern};
use serde::Deserialize;

use crate::io::archive::{CardFile, Entry};
use crate::io::text::{Text, read_failed};
use crate::msg;
use crate::util::i18n::{Message, excerpt};

const MAX_BYTES: u64 = 4 << 20;

#[derive(Default, Deserialize)]
struct FrontMatter {
    #[serde(default)]
    configs: Vec<Written>,
}

#[derive(Deserialize)]
struct Written {
    config_name: String,
    #[serde(default)]
    default: bool,
    data_dir: Option<String>,
    data_files: Option<DataFiles>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum DataFiles {
    Train(Globs),
    BySplit(Vec<SplitGlobs>),
}

#[derive(Deserialize)]
struct SplitGlobs {
    split: serde_json::Value,
    path: Globs,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Globs {
    One(String),
    Several(Vec<String>),
}

/// One subset of a dataset.
pub struct Config {
    pub name: String,
    pub is_default: bool,
    /// The path of the config's folder from the card's, which is empty or ends in `/`.
    folder: String,
    /// Each split's globs. Where there are no splits, the names of the files tell them.
    splits: Vec<(String, Vec<Pattern>)>,
}

/// Returns the card's configs, beginning with the default one.
pub fn read(card: &CardFile) -> Result<Vec<Config>, Message> {
    let mut bytes = Vec::new();
    Text::open(&card.entry)?.bytes.take(MAX_BYTES).read_to_end(&mut bytes).map_err(read_failed)?;
    let malformed = |detail: String| {
        msg!("data-card-malformed", detail = excerpt(detail.lines().next().unwrap_or_default()))
    };
    let text = String::from_utf8_lossy(&bytes);
    // Older cards have `configs` as a list of bare names, which says nothing about files.
    let Some(yaml) = front_matter(&text).filter(|yaml| yaml.contains("config_name")) else {
        return Ok(Vec::new());
    };
    let FrontMatter { configs } =
        serde_saphyr::from_str(yaml).map_err(|error| malformed(error.to_string()))?;
    let configs = configs.into_iter().map(Config::new).collect::<Result<Vec<_>, _>>();
    let mut configs = configs.map_err(|error| malformed(error.to_string()))?;
    configs.sort_by_key(|config| !config.is_default);
    Ok(configs)
}

fn front_matter(card: &str) -> Option<&str> {
    let (first_line, rest) = card.trim_start().split_once('\n')?;
    let (yaml, _) = rest.split_once("\n---").filter(|_| first_line.trim_end() == "---")?;
    Some(yaml)
}

impl Config {
    fn new(written: Written) -> Result<Config, glob::PatternError> {
        let splits = match written.data_files {
            None => Vec::new(),
            Some(DataFiles::Train(globs)) => vec![("train".to_owned(), globs.compile()?)],
            Some(DataFiles::BySplit(splits)) => splits
                .into_iter()
                .map(|one| Ok((crate::params::plain(&one.split), one.path.compile()?)))
                .collect::<Result<_, _>>()?,
        };
        let folders = written.data_dir.iter().flat_map(|path| path.split('/'));
        Ok(Config {
            is_default: written.default || written.config_name == "default",
            name: written.config_name,
            folder: folders
                .filter(|name| !["", "."].contains(name))
                .flat_map(|name| [name, "/"])
                .collect(),
            splits,
        })
    }

    /// Returns a file's path from the config's folder, if it is inside that.
    fn path_of(&self, file: &Entry, card: &CardFile) -> Option<String> {
        card.path_of(file).strip_prefix(&self.folder).map(str::to_owned)
    }

    /// Returns those of `files` that are inside the config's folder.
    pub fn inside(&self, files: &[Entry], card: &CardFile) -> Vec<Entry> {
        files.iter().filter(|file| self.path_of(file, card).is_some()).cloned().collect()
    }

    /// Returns each split with those of `files` that it names, in the order of its globs.
    pub fn splits(&self, files: &[Entry], card: &CardFile) -> Vec<(String, Vec<Entry>)> {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let paths =
            Vec::from_iter(files.iter().filter_map(|file| Some((self.path_of(file, card)?, file))));
        let matching = |globs: &[Pattern]| {
            let mut seen = HashSet::new();
            let found = globs.iter().flat_map(|glob| {
                paths.iter().filter(move |(path, _)| glob.matches_with(path, options))
            });
            found.filter(|(path, _)| seen.insert(path)).map(|(_, file)| (*file).clone()).collect()
        };
        self.splits.iter().map(|(name, globs)| (name.clone(), matching(globs))).collect()
    }
}

impl Globs {
    fn compile(self) -> Result<Vec<Pattern>, glob::PatternError> {
        let globs = match self {
            Globs::One(glob) => vec![glob],
            Globs::Several(globs) => globs,
        };
        globs.iter().map(|glob| Pattern::new(glob.trim_start_matches("./"))).collect()
    }
}
