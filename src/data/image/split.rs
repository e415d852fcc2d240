//! Lists the images of one split, such as the training split, before any is decoded.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::folders::{ClassFolders, Found};
use super::layout::is_usual_split;
use super::table::{Table, holds_labels};
use super::{Picture, Truth};
use crate::data::{Fields, Mapping, Row};
use crate::io::archive::{Archive, Entry};
use crate::io::extensions::is_data_file;
use crate::io::hub::Hub;
use crate::model::vision::Preprocessing;
use crate::msg;
use crate::params::{Objective, Params};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::{Message, excerpt, list};

pub(super) const MAX_SKIPS_NAMED: usize = 5;

/// An image file with its annotations. Outside a table, its line number is its position among the
/// archive's files.
pub(super) type Listed = Row<(Entry, Fields)>;

pub struct ImageSplit {
    /// The parameter that named the split.
    pub field: &'static str,
    archive: Arc<Archive>,
    listed: Vec<Listed>,
    origin: Origin,
}

enum Origin {
    Folders {
        all: Arc<ClassFolders>,
        /// The split's folder or its name in the card, if the archive is divided into splits.
        folder: Option<String>,
        /// Warnings about the card.
        notes: Vec<Message>,
        nested_class: Option<String>,
    },
    Table(Box<Table>),
}

fn open_archive(typed: &str, hub: Hub, field: &str) -> Result<Arc<Archive>, FieldError> {
    if crate::io::samples::text_files(typed).is_some() {
        return Err(msg!("sample-other-task", sample = crate::io::samples::SHAPES_SAMPLE))
            .at(field);
    }
    Archive::find(typed, hub).map(Arc::new).at(field)
}

impl ImageSplit {
    fn of_folders(
        all: &Arc<ClassFolders>,
        (folder, layout): Found,
        notes: Vec<Message>,
        field: &'static str,
    ) -> ImageSplit {
        let archive = &all.archive;
        let folder = folder.map(str::to_owned);
        let nested_class = layout.nested_class().map(str::to_owned);
        let row = |(index, class): (usize, Option<String>)| {
            let fields = Fields { classes: class.into_iter().collect(), ..Fields::default() };
            Row::new(index as u64 + 1, Ok((archive.files[index].clone(), fields)))
        };
        let listed = layout.entries().into_iter().map(row).collect();
        ImageSplit {
            field,
            archive: Arc::clone(archive),
            listed,
            origin: Origin::Folders { all: Arc::clone(all), folder, notes, nested_class },
        }
    }

    fn of_table(archive: &Arc<Archive>, (table, listed): (Table, Vec<Listed>)) -> ImageSplit {
        ImageSplit {
            field: table.source.field,
            archive: Arc::clone(archive),
            listed,
            origin: Origin::Table(table.into()),
        }
    }

    /// Opens the first of the named splits that exists, or all of an archive that has no splits.
    /// `params` may name a table's columns.
    pub fn open(
        typed: &str,
        names: &[&str],
        field: &'static str,
        params: &Params,
        is_quick_check: bool,
    ) -> Result<ImageSplit, FieldError> {
        let archive = open_archive(typed, params.job.hub, field)?;
        // Folders can give an image a class, but no other kind of label.
        if params.job.task.spec().objective != Objective::Classification {
            let has_table =
                archive.is_one_file || archive.files.iter().any(|file| is_data_file(&file.name));
            has_table
                .then_some(())
                .ok_or_else(|| msg!("images-need-table", path = &archive.name))
                .at(field)?;
            return Ok(ImageSplit::of_table(
                &archive,
                Table::open(&archive, names, field, params, is_quick_check)?,
            ));
        }
        let whole = ImageSplit::all_of(&archive, field);
        let data = &params.data;
        let names_columns = data.image_column.is_some() || data.target_column.is_some();
        let has_classes = whole.as_ref().is_ok_and(|whole| whole.labels().len() > 1);
        if names_columns || holds_labels(&archive) || (whole.is_ok() && !has_classes) {
            match Table::open(&archive, names, field, params, is_quick_check) {
                Ok(table) if names_columns || !table.0.mapping.is_guess => {
                    return Ok(ImageSplit::of_table(&archive, table));
                }
                // A table that could not be downloaded may well hold the labels.
                Err(error) if !error.message.kind.is_user_mistake() => return Err(error),
                Err(error) if names_columns || (whole.is_err() && holds_labels(&archive)) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        whole?;
        let folders = Arc::new(ClassFolders::of(&archive, names[0], data.reader_version));
        let (found, notes) = folders.open(names).at(field)?;
        Ok(ImageSplit::of_folders(&folders, found, notes, field))
    }

    /// Lists every image, whatever its folders mean.
    pub fn whole(typed: &str, hub: Hub, field: &'static str) -> Result<ImageSplit, FieldError> {
        ImageSplit::all_of(&open_archive(typed, hub, field)?, field)
    }

    fn all_of(archive: &Arc<Archive>, field: &'static str) -> Result<ImageSplit, FieldError> {
        let folders = Arc::new(ClassFolders::without_card(archive));
        let split =
            ImageSplit::of_folders(&folders, (None, folders.layout(&[])), Vec::new(), field);
        if split.listed.is_empty() {
            Err(msg!("images-none", path = &archive.name)).at(field)
        } else {
            Ok(split)
        }
    }

    /// Refuses what cannot be classes, and gives warnings for what may not be.
    pub fn check_classes(&self, labels: &[String]) -> Result<Vec<Message>, Message> {
        let first_error = || {
            self.listed
                .iter()
                .find_map(|row| Some(row.place.say(row.content.as_ref().err()?.clone())))
        };
        match &self.origin {
            Origin::Table(table)
                if labels.len() > usize::from(table.objective() == Objective::Classification) =>
            {
                Ok(table.mapping.notes.clone())
            }
            Origin::Table(table) if table.objective() == Objective::Detection => {
                Err(first_error().unwrap_or_else(|| msg!("boxes-none", path = self.name())))
            }
            Origin::Table(_) => {
                Err(first_error().unwrap_or_else(|| msg!("images-one-label", path = self.name())))
            }
            Origin::Folders { .. }
                if labels.len() < 2 || labels.iter().all(|label| is_usual_split(label)) =>
            {
                Err(msg!("images-one-class", path = self.name()))
            }
            Origin::Folders { nested_class, notes, .. } => {
                let nested =
                    |class| msg!("images-nested", class = class, classes = excerpt(&list(labels)));
                Ok(notes.iter().cloned().chain(nested_class.iter().map(nested)).collect())
            }
        }
    }

    /// Opens another split of the same archive.
    pub fn sibling(&self, names: &[&str]) -> Result<Option<ImageSplit>, FieldError> {
        match &self.origin {
            Origin::Table(table) => {
                Ok(table.sibling(names)?.map(|other| ImageSplit::of_table(&self.archive, other)))
            }
            Origin::Folders { folder: None, .. } => Ok(None),
            Origin::Folders { all, .. } => {
                let found = all.find(names).at(self.field)?;
                Ok(found.map(|found| ImageSplit::of_folders(all, found, Vec::new(), self.field)))
            }
        }
    }

    pub fn no_such_split(&self, name: &str) -> Message {
        match &self.origin {
            Origin::Table(table) => table.source.no_such_split(name),
            Origin::Folders { all, .. } => all.no_such_split(name),
        }
    }

    pub fn name(&self) -> String {
        match &self.origin {
            Origin::Table(table) => table.source.name(),
            Origin::Folders { folder: Some(folder), .. } => {
                format!("{}/{folder}", self.archive.name)
            }
            Origin::Folders { folder: None, .. } => self.archive.name.clone(),
        }
    }

    /// Returns whether this is one split among others, and not a whole archive.
    pub fn is_divided(&self) -> bool {
        match &self.origin {
            Origin::Table(table) => is_usual_split(&table.source.name()),
            Origin::Folders { folder, .. } => folder.is_some(),
        }
    }

    /// Returns the column mapping, if the labels come from a table.
    pub fn mapping(&self) -> Option<&Mapping> {
        if let Origin::Table(table) = &self.origin { Some(&table.mapping) } else { None }
    }

    pub fn count(&self) -> usize {
        self.listed.len()
    }

    /// Estimates the number of images, with those in the files that were left on the Hub.
    pub fn expected_count(&self) -> usize {
        (self.count() as f64
            * if let Origin::Table(table) = &self.origin { table.scale } else { 1.0 })
            as usize
    }

    /// Returns the split's classes, sorted.
    pub fn labels(&self) -> Vec<String> {
        if let Origin::Table(table) = &self.origin
            && table.objective() == Objective::Regression
        {
            return vec![crate::model::vision::SCORE.to_owned()];
        }
        let classes =
            self.listed.iter().flat_map(|row| &row.content).flat_map(|(_, fields)| &fields.classes);
        BTreeSet::from_iter(classes).into_iter().cloned().collect()
    }

    /// Returns each file with its label, or the reason that it has none.
    pub fn labelled<'a>(
        &'a self,
        labels: &'a [String],
    ) -> impl Iterator<Item = Row<(Entry, Truth)>> + 'a {
        let numbers: std::collections::HashMap<&String, usize> = labels.iter().zip(0..).collect();
        let number = move |(file, fields): (Entry, Fields)| {
            Truth::of(&fields, &file.name, |class| numbers.get(class).copied())
                .map(|truth| (file, truth))
        };
        self.listed.iter().map(move |row| {
            Row { place: row.place.clone(), content: row.content.clone() }.and_then(&number)
        })
    }

    pub fn pictures<'a>(
        &'a self,
        labels: &'a [String],
        preprocessing: Preprocessing,
    ) -> impl Iterator<Item = Row<Picture>> + 'a {
        self.labelled(labels).map(move |row| {
            row.and_then(|(file, truth)| Ok(Picture::new(file, truth, preprocessing)))
        })
    }

    /// Adds the line number to an error in a table. In folders, the error already names the file.
    pub fn located(&self, Row { place, content }: Row<Picture>) -> Result<Picture, Message> {
        content.map_err(|reason| if self.mapping().is_some() { place.say(reason) } else { reason })
    }

    /// Returns the warnings about skipped images, or an error if no image was used.
    pub fn notes_on(&self, used: usize, skipped: Vec<Message>) -> Result<Vec<Message>, Message> {
        let path = self.name();
        let count = skipped.len();
        match skipped.first() {
            None => Ok(Vec::new()),
            Some(first) if used == 0 => {
                Err(msg!("images-none-usable", path = path, count = count, first = first.clone()))
            }
            Some(_) => Ok([msg!("images-skipped", path = path, count = count)]
                .into_iter()
                .chain(skipped)
                .take(1 + MAX_SKIPS_NAMED)
                .collect()),
        }
    }

    /// Returns the images without labels, for prediction, where the folders mean nothing.
    pub fn unlabelled(&self, preprocessing: Preprocessing) -> impl Iterator<Item = Picture> {
        self.listed
            .iter()
            .flat_map(|row| &row.content)
            .map(move |(file, _)| Picture::new(file.clone(), Truth::None, preprocessing))
    }
}
