//! The pictures of one use, such as training, before any is read.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::layout::{Layout, is_usual_part};
use super::{Archive, Picture};
use crate::fault::{AtField, Fault};
use crate::i18n::{Message, excerpt, list};
use crate::msg;
use crate::params::Data;
use crate::vision::Preprocessing;

const SKIPS_NAMED: usize = 5;

pub struct Part {
    /// The parameter that named it.
    pub field: &'static str,
    archive: Arc<Archive>,
    /// The folder that it is, where the archive is divided into parts.
    folder: Option<String>,
    entries: Vec<(usize, Option<String>)>,
    nested_class: Option<String>,
}

impl Part {
    fn new(archive: &Arc<Archive>, folder: Option<&str>, layout: &Layout, field: &'static str) -> Part {
        let (folder, nested_class) = (folder.map(str::to_owned), layout.nested_class().map(str::to_owned));
        Part { field, archive: Arc::clone(archive), folder, entries: layout.entries(), nested_class }
    }

    pub fn for_training(data: &Data) -> Result<Part, Fault> {
        Part::open(&data.data_path, &[&data.train_split], "data_path")
    }

    /// The first of the named parts, or all of an archive that has no parts.
    pub fn open(typed: &str, names: &[&str], field: &'static str) -> Result<Part, Fault> {
        let whole = Part::whole(typed, field)?;
        if !Layout::of(&whole.archive, names).has_parts(names[0]) {
            return Ok(whole);
        }
        whole.find(names).ok_or_else(|| whole.no_such_part(names[0])).at(field)
    }

    /// Every picture, whatever its folders mean.
    pub fn whole(typed: &str, field: &'static str) -> Result<Part, Fault> {
        let archive = Arc::new(Archive::open(typed).at(field)?);
        let part = Part::new(&archive, None, &Layout::of(&archive, &[]), field);
        if part.entries.is_empty() { Err(msg!("images-none", path = &archive.name)).at(field) } else { Ok(part) }
    }

    /// Refuses folders that cannot be classes, and gives a warning for those that may not be.
    pub fn check_classes(&self, labels: &[String]) -> Result<Option<Message>, Message> {
        if labels.len() < 2 || labels.iter().all(|label| is_usual_part(label)) {
            return Err(msg!("images-one-class", path = self.name()));
        }
        Ok(self
            .nested_class
            .as_ref()
            .map(|class| msg!("images-nested", class = class, classes = excerpt(&list(labels)))))
    }

    /// Another part of the same archive.
    pub fn sibling(&self, names: &[&str]) -> Option<Part> {
        self.folder.as_ref().and_then(|_| self.find(names))
    }

    fn find(&self, names: &[&str]) -> Option<Part> {
        let layout = Layout::of(&self.archive, names);
        let (folder, inside) = names.iter().find_map(|name| layout.part(name))?;
        Some(Part::new(&self.archive, Some(folder), &inside, self.field))
    }

    pub fn no_such_part(&self, name: &str) -> Message {
        let folders = excerpt(&list(Layout::of(&self.archive, &["train", "test"]).folders()));
        msg!("images-no-such-part", path = &self.archive.name, name = name, folders = folders)
    }

    pub fn name(&self) -> String {
        self.archive.name.clone() + &self.folder.as_ref().map_or(String::new(), |folder| format!("/{folder}"))
    }

    /// Whether it is one part among others, and not a whole archive.
    pub fn is_divided(&self) -> bool {
        self.folder.is_some()
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Its class folders, sorted.
    pub fn labels(&self) -> Vec<String> {
        let classes: BTreeSet<&String> = self.entries.iter().filter_map(|(_, class)| class.as_ref()).collect();
        classes.into_iter().cloned().collect()
    }

    /// Each file's place in the archive, with its picture or the reason that it has no label.
    pub fn pictures<'a>(
        &'a self,
        labels: &'a [String],
        preprocessing: Preprocessing,
    ) -> impl Iterator<Item = (usize, Result<Picture, Message>)> + 'a {
        let numbers: std::collections::HashMap<&String, usize> = labels.iter().zip(0..).collect();
        self.entries.iter().map(move |(index, class)| {
            let name = &self.archive.files[*index].0;
            let label = match class {
                Some(class) => {
                    numbers.get(class).ok_or_else(|| msg!("image-class-unknown", name = name, class = class))
                }
                None => Err(msg!("image-no-class", name = name)),
            };
            (*index, label.map(|&label| Picture::new(&self.archive, *index, label, preprocessing)))
        })
    }

    /// What to say of the pictures that were skipped. It is an error if none was used.
    pub fn notes_on(&self, used: usize, skipped: Vec<Message>) -> Result<Vec<Message>, Message> {
        let (path, count) = (self.name(), skipped.len());
        match skipped.first() {
            None => Ok(Vec::new()),
            Some(first) if used == 0 => {
                Err(msg!("images-none-usable", path = path, count = count, first = first.clone()))
            }
            Some(_) => Ok([msg!("images-skipped", path = path, count = count)]
                .into_iter()
                .chain(skipped)
                .take(1 + SKIPS_NAMED)
                .collect()),
        }
    }

    /// For predicting, where the folders mean nothing.
    pub fn unlabelled(&self, preprocessing: Preprocessing) -> impl Iterator<Item = Picture> {
        self.entries.iter().map(move |(index, _)| Picture::new(&self.archive, *index, 0, preprocessing))
    }
}
