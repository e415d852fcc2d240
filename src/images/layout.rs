//! Which of an archive's files belong to which part and class, going by its folders.

use std::collections::BTreeSet;

use super::Archive;
use super::decode::has_image_extension;
use crate::dataset::VALID_NAMES;

/// Pictures in formats that Nibble does not read. They are named as skipped, where other files are passed over.
const OTHER_PICTURES: &[&str] = &[".gif", ".tif", ".tiff", ".heic", ".heif", ".avif", ".svg", ".ppm", ".pgm"];

/// A picture's place in its archive, and its class folder if it is in one.
pub type Entry<'a> = (usize, Option<&'a str>);

pub struct Layout<'a> {
    /// Each picture's place, with its folders below any that wrap them all.
    pictures: Vec<(usize, Vec<&'a str>)>,
}

fn is_picture(name: &str) -> bool {
    has_image_extension(name) || OTHER_PICTURES.iter().any(|extension| name.to_lowercase().ends_with(extension))
}

impl<'a> Layout<'a> {
    /// `part_names` are folders that wrap nothing, even where one is alone.
    pub fn of(archive: &'a Archive, part_names: &[&str]) -> Layout<'a> {
        let names =
            archive.files.iter().map(|(name, _)| name.as_str()).enumerate().filter(|(_, name)| is_picture(name));
        let folders =
            |name: &'a str| name.rsplit_once('/').map_or(Vec::new(), |(folders, _)| folders.split('/').collect());
        let mut layout = Layout { pictures: names.map(|(index, name)| (index, folders(name))).collect() };
        while let [only] = layout.folders()[..]
            && !part_names.iter().any(|name| only.eq_ignore_ascii_case(name))
            && layout.holds_folders(only)
        {
            layout.pictures.iter_mut().for_each(|(_, folders)| drop(folders.drain(..folders.len().min(1))));
        }
        layout
    }

    /// The topmost ones.
    pub fn folders(&self) -> Vec<&'a str> {
        let names: BTreeSet<&str> = self.pictures.iter().filter_map(|(_, folders)| folders.first().copied()).collect();
        names.into_iter().collect()
    }

    fn holds_folders(&self, name: &str) -> bool {
        self.pictures.iter().any(|(_, folders)| folders.len() > 1 && folders[0].eq_ignore_ascii_case(name))
    }

    /// Whether the topmost folders are parts such as `train`, and not classes. A class may well be called `train`, but
    /// it holds pictures and no class folders.
    pub fn has_parts(&self, train_name: &str) -> bool {
        [train_name, "train", "test"].iter().chain(VALID_NAMES).any(|name| self.holds_folders(name))
    }

    /// The pictures under one of the topmost folders, with the folders in it as the classes.
    pub fn part(&self, name: &str) -> Option<Vec<Entry<'a>>> {
        let is_inside = |folders: &[&str]| folders.first().is_some_and(|first| first.eq_ignore_ascii_case(name));
        let inside = self.pictures.iter().filter(|(_, folders)| is_inside(folders));
        let entries: Vec<Entry> = inside.map(|(index, folders)| (*index, folders.get(1).copied())).collect();
        (!entries.is_empty()).then_some(entries)
    }

    /// Every picture, with the topmost folders as the classes.
    pub fn whole(&self) -> Vec<Entry<'a>> {
        self.pictures.iter().map(|(index, folders)| (*index, folders.first().copied())).collect()
    }
}
