//! Infers the split and the class of each image in an archive from its folders.

use std::collections::BTreeSet;

use crate::data::{VALID_NAMES, names_split};
use crate::io::archive::{Archive, Entry};
use crate::io::extensions::is_image_file;

pub struct Layout<'a> {
    /// Each image's index in the archive, with the folders that it is in.
    pictures: Vec<(usize, Vec<&'a str>)>,
}

/// A file with no extension in a folder is most likely an image too, unless it is named like
/// `LICENSE`. If it is not an image, it is reported as skipped.
pub fn may_be_picture(file: &Entry) -> bool {
    let is_readme_like = file.file_name().chars().all(|c| c.is_ascii_uppercase());
    is_image_file(&file.name)
        || (file.extension().is_empty() && file.name.contains('/') && !is_readme_like)
}

pub fn is_usual_split(folder: &str) -> bool {
    ["train", "test"].iter().chain(VALID_NAMES).any(|name| names_split(folder, name))
}

impl<'a> Layout<'a> {
    /// Reads the layout of those of the archive's files that are wanted.
    pub fn of(archive: &'a Archive, is_wanted: impl Fn(&Entry) -> bool) -> Layout<'a> {
        let names = archive.files.iter().enumerate().filter(|(_, file)| is_wanted(file));
        let folders = |name: &'a str| {
            name.rsplit_once('/').map_or(Vec::new(), |(folders, _)| folders.split('/').collect())
        };
        Layout { pictures: names.map(|(index, file)| (index, folders(&file.name))).collect() }
    }

    /// Makes the folder that holds each image its class, as the `datasets` library does.
    pub fn by_innermost_folder(mut self) -> Layout<'a> {
        for (_, folders) in &mut self.pictures {
            folders.drain(..folders.len().saturating_sub(1));
        }
        self
    }

    /// Returns the layout below any folders that wrap everything. A split's folder is no wrapper,
    /// even where it is alone, unless it holds splits itself.
    pub fn unwrapped(self, split_names: &[&str]) -> Layout<'a> {
        let mut layout = self;
        while let [only] = layout.folders()[..] {
            let inside = layout.inside(only);
            let is_split =
                split_names.iter().any(|name| names_split(only, name)) && !inside.has_splits(only);
            if is_split || inside.folders().is_empty() {
                break;
            }
            layout = inside;
        }
        layout
    }

    fn inside(&self, folder: &str) -> Layout<'a> {
        let inside = self.pictures.iter().filter(|(_, folders)| folders.first() == Some(&folder));
        Layout {
            pictures: inside.map(|(index, folders)| (*index, folders[1..].to_vec())).collect(),
        }
    }

    /// Returns the topmost folders.
    pub fn folders(&self) -> Vec<&'a str> {
        let names: BTreeSet<&str> =
            self.pictures.iter().filter_map(|(_, folders)| folders.first().copied()).collect();
        names.into_iter().collect()
    }

    /// Returns whether the topmost folders are splits such as `train`, and not classes. A class may
    /// well be called `train`, but it holds images and no class folders.
    pub fn has_splits(&self, train_name: &str) -> bool {
        let holding_folders: BTreeSet<&str> = self
            .pictures
            .iter()
            .filter(|(_, folders)| folders.len() > 1)
            .map(|(_, folders)| folders[0])
            .collect();
        holding_folders
            .into_iter()
            .any(|folder| is_usual_split(folder) || names_split(folder, train_name))
    }

    /// Returns the folder of the named split, and the layout inside it.
    pub fn split(&self, name: &str) -> Option<(&'a str, Layout<'a>)> {
        let folder = self
            .folders()
            .into_iter()
            .filter(|folder| names_split(folder, name))
            .min_by_key(|folder| folder.len())?;
        let inside = self.inside(folder);
        // Unpacking a zip into a folder of its own name doubles it.
        Some((folder, if inside.folders() == [folder] { inside.inside(folder) } else { inside }))
    }

    /// Returns each image's index, with its topmost folder as its class.
    pub fn entries(&self) -> Vec<(usize, Option<String>)> {
        self.pictures
            .iter()
            .map(|(index, folders)| (*index, folders.first().map(|&class| class.to_owned())))
            .collect()
    }

    /// Finds a class with all of its images in subfolders, which may be the classes that were
    /// meant.
    pub fn nested_class(&self) -> Option<&'a str> {
        let direct: BTreeSet<&str> = self
            .pictures
            .iter()
            .filter(|(_, folders)| folders.len() == 1)
            .map(|(_, folders)| folders[0])
            .collect();
        self.folders().into_iter().find(|folder| !direct.contains(folder))
    }
}
