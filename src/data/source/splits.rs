//! Assigns an archive's data files to splits by their names and folders.

use std::collections::BTreeSet;

use crate::data::formats::is_plain_text;
use crate::io::archive::{Archive, Entry};
use crate::io::extensions::is_data_file;
use crate::msg;
use crate::util::i18n::{Message, list};

/// The usual names of a validation split.
pub const VALID_NAMES: &[&str] = &["valid", "validation", "val", "dev", "eval"];
const CHINESE_NAMES: [(&str, &str); 3] = [("train", "训练"), ("valid", "验证"), ("test", "测试")];
/// Files whose names begin like these accompany a dataset and hold no rows.
const METADATA_FILES: &[&str] =
    &["readme", "license", "licence", "dataset_info", "dataset_dict", "config.json", "state.json"];
const FILES_LISTED: usize = 12;

/// Whether a file or folder name refers to the split `name`. For example, `Training`, `seg_train`,
/// `train-set` and `训练集` all refer to `train`.
pub fn names_split(written: &str, name: &str) -> bool {
    let written = written.to_lowercase();
    let name = name.to_lowercase();
    if CHINESE_NAMES.iter().any(|(english, chinese)| name == *english && written.contains(chinese))
    {
        return true;
    }
    let is_border = |c: char| !c.is_ascii_alphabetic();
    written.match_indices(&name).any(|(at, _)| {
        let after = &written[at + name.len()..];
        let after = after.strip_prefix("ing").unwrap_or(after);
        written[..at].chars().next_back().is_none_or(is_border)
            && after.chars().next().is_none_or(is_border)
    })
}

/// Returns a key that all shards of one file share, such as `train-00003-of-00010-5f1c.parquet` or
/// `train_2.csv`.
fn shard_group(file: &Entry) -> String {
    let stem = file.name.trim_end_matches(".gz");
    let stem = stem.rsplit_once('.').map_or(stem, |(stem, _)| stem);
    let stem = stem
        .rsplit_once("-of-")
        .filter(|(_, rest)| !rest.contains('/'))
        .map_or(stem, |(before, _)| before);
    let stem =
        stem.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches(['-', '_', '.']);
    format!("{stem}.{}", file.extension())
}

/// Lists files for a message, with one name for each group of shards.
pub fn listed<'a>(files: impl IntoIterator<Item = &'a Entry>) -> String {
    let files = Vec::from_iter(files);
    let mut groups = BTreeSet::new();
    let names =
        files.iter().filter(|file| groups.insert(shard_group(file))).map(|file| file.name.as_str());
    let names = Vec::from_iter(names.take(FILES_LISTED));
    list(&names) + if names.len() < files.len() { ", …" } else { "" }
}

/// An archive's data files, which can be looked up by split.
pub struct Splits<'a> {
    pub files: Vec<&'a Entry>,
}

impl<'a> Splits<'a> {
    pub fn of(archive: &'a Archive) -> Splits<'a> {
        let is_metadata = |file: &Entry| {
            METADATA_FILES.iter().any(|name| file.file_name().to_lowercase().starts_with(name))
        };
        let is_bare_split =
            |file: &Entry| file.extension().is_empty() && is_usual_split(file.file_name());
        let is_data =
            |file: &&Entry| (is_data_file(&file.name) || is_bare_split(file)) && !is_metadata(file);
        Splits { files: archive.files.iter().filter(is_data).collect() }
    }

    /// Returns the files of the first of `names` that has any. A file's own name counts before its
    /// folder's.
    pub fn named(&self, names: &[&str]) -> Result<Option<Vec<Entry>>, Message> {
        for name in names {
            let own_name =
                |file: &Entry| names_split(file.file_name(), name).then(|| shard_group(file));
            let its_folder = |file: &Entry| {
                let folders = Vec::from_iter(file.name.rsplit_once('/')?.0.split('/'));
                let at = folders.iter().rposition(|folder| names_split(folder, name));
                let at = at.filter(|_| !is_usual_split(file.file_name()))?;
                Some(format!("{}.{}", folders[..=at].join("/"), file.extension()))
            };
            let mut found: Vec<(String, &Entry)> = self
                .files
                .iter()
                .filter_map(|&file| Some((own_name(file).or_else(|| its_folder(file))?, file)))
                .collect();
            // An exact name wins, so `train.csv` is chosen over `train_notes.txt`.
            let is_exact = |(group, _): &(String, &Entry)| {
                group
                    .rsplit('/')
                    .next()
                    .and_then(|last| last.rsplit_once('.'))
                    .is_some_and(|(stem, _)| stem.eq_ignore_ascii_case(name))
            };
            if found.iter().any(is_exact) {
                found.retain(is_exact);
            }
            let files = found.iter().map(|(_, file)| *file);
            match BTreeSet::from_iter(found.iter().map(|(group, _)| group)).len() {
                0 => {}
                1 => return Ok(Some(files.cloned().collect())),
                _ => return Err(msg!("data-part-ambiguous", name = *name, files = listed(files))),
            }
        }
        Ok(None)
    }

    /// Returns the files that a user would not expect to be left out of training. Among documents,
    /// `unit-testing.txt` is no test split.
    pub fn unexplained(&self) -> impl Iterator<Item = &'a Entry> {
        let is_held_out = |written: &str| {
            ["test"].iter().chain(VALID_NAMES).any(|name| names_split(written, name))
        };
        let is_plain_stem = |file: &Entry| {
            file.file_name()
                .split('.')
                .next()
                .is_some_and(|stem| stem.chars().all(char::is_alphabetic))
        };
        self.files.iter().copied().filter(move |file| {
            !file.name.split('/').any(is_held_out)
                || (is_plain_text(file) && is_held_out(file.file_name()) && !is_plain_stem(file))
        })
    }

    /// Returns the files that name no split as the training data, if they all have one extension.
    pub fn unsplit(&self) -> Option<Vec<Entry>> {
        let unnamed = self.files.iter().filter(|file| !file.name.split('/').any(is_usual_split));
        let files =
            if self.files.len() == 1 { self.files.clone() } else { unnamed.copied().collect() };
        let kinds = BTreeSet::from_iter(files.iter().map(|file| file.extension()));
        (kinds.len() == 1).then(|| files.into_iter().cloned().collect())
    }
}

fn is_usual_split(written: &str) -> bool {
    ["train", "test"].iter().chain(VALID_NAMES).any(|name| names_split(written, name))
}
