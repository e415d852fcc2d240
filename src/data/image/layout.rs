//! Which of an archive's files belong to which part and class, going by its folders.

use std::collections::BTreeSet;

use super::decode::is_picture;
use crate::data::{VALID_NAMES, names_part};
use crate::io::archive::{Archive, Entry};

pub struct Layout<'a> {
    /// Each picture's place in the archive, with the folders that it is in.
    pictures: Vec<(usize, Vec<&'a str>)>,
}

/// A file with no extension in a folder is most likely a picture too. If it is not, it is named as skipped.
fn may_be_picture(file: &Entry) -> bool {
    let is_paperwork = file.file_name().chars().all(|c| c.is_ascii_uppercase());
    is_picture(&file.name)
        || (file.extension().is_empty() && file.name.contains('/') && !is_paperwork)
}

pub fn is_usual_part(folder: &str) -> bool {
    ["train", "test"].iter().chain(VALID_NAMES).any(|name| names_part(folder, name))
}

impl<'a> Layout<'a> {
    /// Below any folders that wrap everything. A part wraps nothing, even where it is alone, unless it holds parts.
    pub fn of(archive: &'a Archive, part_names: &[&str]) -> Layout<'a> {
        let names = archive.files.iter().enumerate().filter(|(_, file)| may_be_picture(file));
        let folders = |name: &'a str| {
            name.rsplit_once('/').map_or(Vec::new(), |(folders, _)| folders.split('/').collect())
        };
        let mut layout =
            Layout { pictures: names.map(|(index, file)| (index, folders(&file.name))).collect() };
        while let [only] = layout.folders()[..] {
            let inside = layout.inside(only);
            let is_part =
                part_names.iter().any(|name| names_part(only, name)) && !inside.has_parts(only);
            if is_part || inside.folders().is_empty() {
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

    /// The topmost ones.
    pub fn folders(&self) -> Vec<&'a str> {
        let names: BTreeSet<&str> =
            self.pictures.iter().filter_map(|(_, folders)| folders.first().copied()).collect();
        names.into_iter().collect()
    }

    /// Whether the topmost folders are parts such as `train`, and not classes. A class may well be called `train`, but
    /// it holds pictures and no class folders.
    pub fn has_parts(&self, train_name: &str) -> bool {
        let holding_folders: BTreeSet<&str> = self
            .pictures
            .iter()
            .filter(|(_, folders)| folders.len() > 1)
            .map(|(_, folders)| folders[0])
            .collect();
        holding_folders
            .into_iter()
            .any(|folder| is_usual_part(folder) || names_part(folder, train_name))
    }

    /// The folder that is this part, and what it holds.
    pub fn part(&self, name: &str) -> Option<(&'a str, Layout<'a>)> {
        let folder = self
            .folders()
            .into_iter()
            .filter(|folder| names_part(folder, name))
            .min_by_key(|folder| folder.len())?;
        let inside = self.inside(folder);
        // Unpacking a zip into a folder of its own name doubles it.
        Some((folder, if inside.folders() == [folder] { inside.inside(folder) } else { inside }))
    }

    /// Each picture's place, and the topmost folder as its class.
    pub fn entries(&self) -> Vec<(usize, Option<String>)> {
        self.pictures
            .iter()
            .map(|(index, folders)| (*index, folders.first().map(|&class| class.to_owned())))
            .collect()
    }

    /// A class with all of its pictures in further folders, which may well be the classes that were meant.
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
