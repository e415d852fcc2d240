//! Assigns an archive's data files to splits: as its dataset card says, or else by their names.

use std::collections::HashSet;

use super::card::{self, Config};
use super::names::{self, listed, names_split};
use crate::io::archive::{Archive, CardFile, Entry};
use crate::io::extensions::{is_arrow_file, is_companion_file};
use crate::msg;
use crate::params::ReaderVersion;
use crate::util::i18n::{Message, excerpt, list};

/// An archive's data files, which can be looked up by split.
#[derive(Default)]
pub struct Splits {
    archive_name: String,
    all_files: Vec<Entry>,
    /// The files of the config that is read, or all of them where there is none.
    files: Vec<Entry>,
    /// The splits that the card declares for that config.
    declared: Vec<(String, Vec<Entry>)>,
    /// The files that are in no format that Nibble reads, and might have been meant as data.
    unsupported: Vec<Entry>,
    card: Option<(CardFile, Vec<Config>)>,
    /// Warnings about the card.
    pub notes: Vec<Message>,
}

impl Splits {
    /// Lists an archive's splits. A `wanted` split of the form `config:split` chooses the config.
    pub fn of(archive: &Archive, wanted: &str, version: ReaderVersion) -> Splits {
        let is_saved = names::is_saved_by_datasets(&archive.files);
        let is_data = |file: &&Entry| match is_arrow_file(&file.name) {
            true => version != ReaderVersion::V1,
            false => names::is_data(file) && (!is_saved || version == ReaderVersion::V1),
        };
        let candidates = archive.files.iter().filter(|file| !names::is_metadata(file, version));
        let (files, others): (Vec<_>, Vec<_>) = candidates.partition(is_data);
        let unsupported = others.into_iter().filter(|file| !is_companion_file(&file.name));
        Splits {
            unsupported: unsupported.cloned().collect(),
            ..Splits::among(archive, files.into_iter().cloned().collect(), wanted, version)
        }
    }

    /// Works as [`Self::of`] does, with `files` as the archive's data files.
    pub fn among(
        archive: &Archive,
        files: Vec<Entry>,
        wanted: &str,
        version: ReaderVersion,
    ) -> Splits {
        let mut splits = Splits {
            archive_name: archive.name.clone(),
            all_files: files.clone(),
            files,
            ..Splits::default()
        };
        if let Some(file) = archive.card.as_ref().filter(|_| version != ReaderVersion::V1) {
            match card::read(file) {
                Ok(configs) => splits.follow(file.clone(), configs, wanted),
                Err(reason) => splits.notes.push(msg!("data-card-unread", reason = reason)),
            }
        }
        splits
    }

    /// Adopts the wanted config, or else the first that has any of the files.
    fn follow(&mut self, card: CardFile, configs: Vec<Config>, wanted: &str) {
        let asked = configs.iter().find(|config| split_in(config, wanted).is_some());
        let has_files = |config: &&Config| match &config.splits(&self.files, &card)[..] {
            [] => !config.inside(&self.files, &card).is_empty(),
            splits => splits.iter().any(|(_, files)| !files.is_empty()),
        };
        let mut usable = configs.iter().filter(has_files);
        if let Some(config) = asked.or_else(|| usable.next()) {
            let others =
                Vec::from_iter(usable.filter(|_| asked.is_none()).map(|other| &other.name));
            self.notes.extend(others.first().map(|other| {
                msg!(
                    "data-card-configs",
                    config = &config.name,
                    others = excerpt(&list(&others)),
                    other = *other
                )
            }));
            self.declared = config.splits(&self.files, &card);
            self.files = config.inside(&self.files, &card);
            // A folder below the card may well hold only some of the splits.
            self.declared.retain(|(_, files)| !files.is_empty() || card.covers_only_archive());
            let empty = self.declared.iter().filter(|(_, files)| files.is_empty());
            self.notes.extend(empty.map(|(name, _)| msg!("data-card-empty-split", name = name)));
        } else if !configs.is_empty() && card.covers_only_archive() {
            self.notes.push(msg!("data-card-unread", reason = msg!("data-card-no-files")));
        }
        self.card = Some((card, configs));
    }

    /// Returns the files of the config that is read, or all of them where there is none.
    pub fn files(&self) -> &[Entry] {
        &self.files
    }

    /// Whether the card names the files of the splits.
    pub fn are_declared(&self) -> bool {
        !self.declared.is_empty()
    }

    /// Returns the first of `names` for which the card declares files, with those files.
    pub fn declared<'a>(
        &self,
        names: &[&'a str],
    ) -> Result<Option<(&'a str, Vec<Entry>)>, Message> {
        let files_of =
            |&name| Some(find(&self.declared, &[], name).transpose()?.map(|files| (name, files)));
        names.iter().find_map(files_of).transpose()
    }

    /// Returns the split in a name of the form `config:split`, and any other name as it is.
    pub fn without_config<'a>(&self, name: &'a str) -> &'a str {
        let mut configs = self.card.iter().flat_map(|(_, configs)| configs);
        configs.find_map(|config| split_in(config, name)).unwrap_or(name)
    }

    /// Returns the files of the first of `names` that has any.
    pub fn named(&self, names: &[&str]) -> Result<Option<Vec<Entry>>, Message> {
        for name in names {
            let in_config = self.card.iter().find_map(|(card, configs)| {
                configs.iter().find_map(|config| Some((card, config, split_in(config, name)?)))
            });
            let found = match in_config {
                Some((card, config, split)) => {
                    let files = &self.all_files;
                    find(&config.splits(files, card), &config.inside(files, card), split)?
                }
                None => find(&self.declared, &self.files, name)?,
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Returns the files to read where no split has the wanted name, with a warning if that choice
    /// may surprise.
    pub fn unsplit(&self) -> Option<(Vec<Entry>, Option<Message>)> {
        match &self.declared[..] {
            [] => names::unsplit(&self.files).map(|files| {
                let note =
                    || msg!("data-files-joined", count = files.len(), files = listed(&files));
                let note = (files.len() > 1 && names::shard_count(&files).is_none()).then(note);
                (files, note)
            }),
            [(name, files)] if !files.is_empty() => {
                Some((files.clone(), Some(msg!("data-card-only-split", name = name))))
            }
            _ => None,
        }
    }

    pub fn no_such_split(&self, name: &str) -> Message {
        let path = &self.archive_name;
        let declared = self.declared.iter().filter(|(_, files)| !files.is_empty());
        match list(declared.map(|(name, _)| name)) {
            _ if self.files.is_empty() => msg!("data-no-files", path = path),
            none if none.is_empty() => {
                msg!("data-no-such-part", path = path, name = name, files = listed(&self.files))
            }
            splits => msg!("data-card-no-such-split", path = path, name = name, splits = splits),
        }
    }

    /// Returns warnings about the files that are not read. `held_out` names the splits whose files
    /// a user expects to be left out.
    pub fn unread(&self, train: &[Entry], valid: &[Entry], held_out: &[&str]) -> Vec<Message> {
        let mut explained =
            HashSet::<&String>::from_iter(train.iter().chain(valid).map(|file| &file.name));
        let is_held_out = |name: &str| held_out.iter().any(|usual| names_split(name, usual));
        let declared = self.declared.iter().filter(|(name, _)| is_held_out(name));
        explained.extend(declared.flat_map(|(_, files)| files).map(|file| &file.name));
        let unread =
            Vec::from_iter(self.files.iter().filter(|file| {
                !explained.contains(&file.name) && !names::is_held_out(file, held_out)
            }));
        let note = || match self.declared.is_empty() {
            true => msg!("data-files-unread", read = listed(train), files = listed(unread.clone())),
            false => msg!("data-card-files-unread", files = listed(unread.clone())),
        };
        let unsupported = || msg!("data-files-unsupported", files = listed(&self.unsupported));
        let unsupported = (!self.unsupported.is_empty()).then(unsupported);
        (!unread.is_empty()).then(note).into_iter().chain(unsupported).collect()
    }
}

/// Returns the split in a name of the form `config:split`, if it is this config's.
fn split_in<'a>(config: &Config, name: &'a str) -> Option<&'a str> {
    name.strip_prefix(&config.name)?.strip_prefix(':')
}

/// Finds a split among those that a card declares. Only a name that is not one of the usual ones
/// can also choose files by their names.
fn find(
    declared: &[(String, Vec<Entry>)],
    files: &[Entry],
    name: &str,
) -> Result<Option<Vec<Entry>>, Message> {
    let mut found = Vec::from_iter(declared.iter().filter(|(own, _)| names_split(own, name)));
    if found.iter().any(|(own, _)| own == name) {
        found.retain(|(own, _)| own == name);
    }
    match found[..] {
        [] if declared.is_empty() || !names::is_usual_name(name) => names::named(files, name),
        [] => Ok(None),
        [(_, files)] => Ok(Some(files.clone()).filter(|files| !files.is_empty())),
        _ => {
            let splits = list(found.iter().map(|(own, _)| own));
            Err(msg!("data-card-ambiguous", name = name, splits = splits))
        }
    }
}
