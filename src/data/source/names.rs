//! Tells from their names and folders which files hold rows, and of which split.

use std::collections::BTreeSet;

use crate::data::formats::is_plain_text;
use crate::io::archive::Entry;
use crate::io::extensions::{is_arrow_file, is_data_file};
use crate::msg;
use crate::params::ReaderVersion;
use crate::util::i18n::{Message, list};

/// The usual names of a validation split.
pub const VALID_NAMES: &[&str] = &["valid", "validation", "val", "dev", "eval"];
const CHINESE_NAMES: [(&str, &str); 3] = [("train", "训练"), ("valid", "验证"), ("test", "测试")];
/// Files whose names begin like these accompany a dataset and hold no rows.
const METADATA_FILES: &[&str] = &["dataset_info", "dataset_dict", "config.json", "state.json"];
/// The same holds for plain text files whose names begin like these.
const METADATA_TEXTS: &[&str] = &["readme", "license", "licence"];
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

/// Returns the number of shards that the files of one split say that it has, as the name
/// `data-00000-of-00004.arrow` does.
pub fn shard_count(files: &[Entry]) -> Option<usize> {
    let stated = |file: &Entry| {
        let (_, after) = file.file_name().rsplit_once("-of-")?;
        Some((shard_group(file), after.split(['.', '-']).next()?.parse().ok()?))
    };
    let first = stated(files.first()?)?;
    files.iter().all(|file| stated(file).as_ref() == Some(&first)).then_some(first.1)
}

pub fn is_metadata(file: &Entry, version: ReaderVersion) -> bool {
    let name = file.file_name().to_lowercase();
    let begins_like = |known: &[&str]| known.iter().any(|start| name.starts_with(start));
    // `datasets` keeps the results of `map` and `shuffle` beside the data that they came from.
    let is_cache = is_arrow_file(&name) && name.starts_with("cache-");
    let may_be_text = is_plain_text(file) || !is_data_file(&name) || version == ReaderVersion::V1;
    is_cache || begins_like(METADATA_FILES) || (may_be_text && begins_like(METADATA_TEXTS))
}

pub fn is_data(file: &Entry) -> bool {
    is_data_file(&file.name) || (file.extension().is_empty() && is_usual_split(file.file_name()))
}

/// Whether the files are a folder that `save_to_disk` wrote, perhaps inside other folders. Only its
/// Arrow files hold rows.
pub fn is_saved_by_datasets(files: &[Entry]) -> bool {
    let folder_of_index = |file: &'_ Entry| {
        let folder = file.name.strip_suffix("dataset_dict.json");
        folder.or(file.name.strip_suffix("state.json")).map(str::to_owned)
    };
    let topmost = files.iter().filter_map(folder_of_index).min_by_key(String::len);
    topmost.is_some_and(|folder| files.iter().all(|file| file.name.starts_with(&folder)))
        && files.iter().any(|file| is_arrow_file(&file.name))
}

/// Drops the Arrow files where there are others too, since those are then a copy of them.
fn prefer_originals<T>(found: &mut Vec<T>, file: impl Fn(&T) -> &Entry) {
    let is_original = |item: &T| !is_arrow_file(&file(item).name);
    if found.iter().any(is_original) {
        found.retain(is_original);
    }
}

/// Returns the files of the split `name`. A file's own name counts before its folder's.
pub fn named(files: &[Entry], name: &str) -> Result<Option<Vec<Entry>>, Message> {
    let own_name = |file: &Entry| names_split(file.file_name(), name).then(|| shard_group(file));
    let its_folder = |file: &Entry| {
        let folders = Vec::from_iter(file.name.rsplit_once('/')?.0.split('/'));
        let at = folders.iter().rposition(|folder| names_split(folder, name));
        let at = at.filter(|_| !is_usual_split(file.file_name()))?;
        Some(format!("{}.{}", folders[..=at].join("/"), file.extension()))
    };
    let mut found: Vec<(String, &Entry)> = files
        .iter()
        .filter_map(|file| Some((own_name(file).or_else(|| its_folder(file))?, file)))
        .collect();
    prefer_originals(&mut found, |(_, file)| file);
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
        0 => Ok(None),
        1 => Ok(Some(files.cloned().collect())),
        _ => Err(msg!("data-part-ambiguous", name = name, files = listed(files))),
    }
}

/// Whether a file is plainly of one of the splits `names`. Among documents, `unit-testing.txt` is
/// no test split.
pub fn is_held_out(file: &Entry, names: &[&str]) -> bool {
    let is_named = |written: &str| names.iter().any(|name| names_split(written, name));
    let stem = file.file_name().split('.').next().unwrap_or_default();
    let is_document =
        is_plain_text(file) && is_named(file.file_name()) && !stem.chars().all(char::is_alphabetic);
    file.name.split('/').any(is_named) && !is_document
}

/// Returns the files that name no split as the training data, if they all have one extension.
pub fn unsplit(files: &[Entry]) -> Option<Vec<Entry>> {
    let is_unnamed = |file: &&Entry| files.len() == 1 || !file.name.split('/').any(is_usual_split);
    let mut found = Vec::from_iter(files.iter().filter(is_unnamed).cloned());
    prefer_originals(&mut found, |file| file);
    let kinds = BTreeSet::from_iter(found.iter().map(Entry::extension));
    (kinds.len() == 1).then_some(found)
}

pub fn is_usual_name(name: &str) -> bool {
    ["train", "test"].iter().chain(VALID_NAMES).any(|usual| *usual == name)
}

fn is_usual_split(written: &str) -> bool {
    ["train", "test"].iter().chain(VALID_NAMES).any(|name| names_split(written, name))
}
