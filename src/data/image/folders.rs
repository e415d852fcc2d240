//! Finds the images of each split among class folders: as a dataset card says, or else by the names
//! of the folders.

use std::collections::HashSet;
use std::sync::Arc;

use super::layout::{Layout, may_be_picture};
use crate::data::VALID_NAMES;
use crate::data::source::Splits;
use crate::io::archive::{Archive, Entry};
use crate::msg;
use crate::params::{Data, ReaderVersion};
use crate::util::i18n::{Message, excerpt, list};

pub struct ClassFolders {
    pub archive: Arc<Archive>,
    /// The splits of the images, if the archive has a card.
    card: Option<Splits>,
}

/// The images of one split, with its name if the archive is divided into splits.
pub type Found<'a> = (Option<&'a str>, Layout<'a>);

impl ClassFolders {
    /// A `wanted` split of the form `config:split` chooses one of the card's configs.
    pub fn of(archive: &Arc<Archive>, wanted: &str, version: ReaderVersion) -> ClassFolders {
        let card = archive.card.is_some().then(|| {
            let images = archive.files.iter().filter(|file| may_be_picture(file));
            Splits::among(archive, images.cloned().collect(), wanted, version)
        });
        ClassFolders { archive: Arc::clone(archive), card }
    }

    pub fn without_card(archive: &Arc<Archive>) -> ClassFolders {
        ClassFolders { archive: Arc::clone(archive), card: None }
    }

    /// Returns the card's splits, if it names their files.
    fn declared(&self) -> Option<&Splits> {
        self.card.as_ref().filter(|card| card.are_declared())
    }

    fn listing(&self, files: &[Entry]) -> Layout<'_> {
        let names = HashSet::<&String>::from_iter(files.iter().map(|file| &file.name));
        Layout::of(&self.archive, |file| names.contains(&file.name))
    }

    /// Returns the layout of the config that is read, or else of the whole archive.
    pub fn layout(&self, split_names: &[&str]) -> Layout<'_> {
        let all = match &self.card {
            Some(card) => self.listing(card.files()),
            None => Layout::of(&self.archive, may_be_picture),
        };
        all.unwrapped(split_names)
    }

    fn without_config<'a>(&self, names: &[&'a str]) -> Vec<&'a str> {
        let split = |&name| self.card.as_ref().map_or(name, |card| card.without_config(name));
        names.iter().map(split).collect()
    }

    /// Returns the first of the named splits that exists, or all of an archive that has no splits,
    /// with the warnings about the card.
    pub fn open<'a>(&'a self, names: &[&'a str]) -> Result<(Found<'a>, Vec<Message>), Message> {
        let mut notes = Vec::from_iter(self.card.iter().flat_map(|card| card.notes.clone()));
        let names = &self.without_config(names);
        let missing = || self.no_such_split(names[0]);
        let Some(card) = self.declared() else {
            let layout = self.layout(names);
            let found = match layout.has_splits(names[0]) {
                true => self.find(names)?.ok_or_else(missing)?,
                false => (None, layout),
            };
            return Ok((found, notes));
        };
        let (name, files) = match card.declared(names)? {
            Some((name, files)) => (Some(name), files),
            None => {
                // Nothing stands in for a split that the user has named.
                let is_usual = names.len() > 1 || names[0] == Data::default().train_split;
                let (files, note) = card.unsplit().filter(|_| is_usual).ok_or_else(missing)?;
                notes.extend(note);
                (None, files)
            }
        };
        notes.extend(card.unread(&files, &[], &[VALID_NAMES, &["test"]].concat()));
        Ok(((name, self.listing(&files).by_innermost_folder()), notes))
    }

    /// Returns the first of the named splits that exists.
    pub fn find<'a>(&'a self, names: &[&'a str]) -> Result<Option<Found<'a>>, Message> {
        let names = &self.without_config(names);
        Ok(match self.declared() {
            Some(card) => card
                .declared(names)?
                .map(|(name, files)| (Some(name), self.listing(&files).by_innermost_folder())),
            None => {
                let layout = self.layout(names);
                let found = names.iter().find_map(|name| layout.split(name));
                found.map(|(folder, inside)| (Some(folder), inside))
            }
        })
    }

    pub fn no_such_split(&self, name: &str) -> Message {
        if let Some(card) = self.declared() {
            return card.no_such_split(name);
        }
        let folders = excerpt(&list(self.layout(&["train", "test"]).folders()));
        msg!("images-no-such-part", path = &self.archive.name, name = name, folders = folders)
    }
}
