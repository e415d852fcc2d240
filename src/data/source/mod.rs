//! Finds the files of a job's training, validation and test splits.

mod card;
mod names;
mod splits;

use std::sync::Arc;

use crate::data::formats::{self, DataFile, Notes, Place, Row, Rows};
use crate::io::archive::{self, Archive, Entry};
use crate::io::files::absolute;
use crate::io::hub::{Hub, OnProgress};
use crate::io::samples::INTRO_SAMPLE;
use crate::msg;
use crate::params::{Data, DataSource, Params, ReaderVersion};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;
use crate::util::stage::{self, Input};
pub use names::{VALID_NAMES, names_split};
pub(in crate::data) use splits::Splits;

/// The files of one split, which are read one after another.
#[derive(Clone)]
pub struct Source {
    /// The parameter that named the files, to which errors are attributed.
    pub field: &'static str,
    /// Warnings about how the files were chosen.
    pub(in crate::data) notes: Vec<Message>,
    /// The training split, if this is a validation or test split.
    pub(in crate::data) trained: Option<Box<Source>>,
    /// The training split is read with these parameters, if its source has options of its own.
    pub(in crate::data) trained_with: Option<Box<Params>>,
    /// Warnings about what the readers have left out of the files so far.
    pub(in crate::data) reader_notes: Notes,
    version: ReaderVersion,
    archive: Arc<Archive>,
    splits: Arc<Splits>,
    files: Vec<Entry>,
}

/// The splits of a job's data.
pub struct Sources {
    pub train: Source,
    pub valid: Option<Source>,
    pub test: Option<Source>,
}

fn open(typed: &str, hub: Hub, field: &str) -> Result<Arc<Archive>, FieldError> {
    if typed == crate::io::samples::SHAPES_SAMPLE {
        return Err(msg!("sample-other-task", sample = INTRO_SAMPLE)).at(field);
    }
    Archive::find(typed, hub).map(Arc::new).at(field)
}

impl Sources {
    /// Opens the splits of a job that has one training source. Of its validation sets, it opens the first.
    pub fn of_job(params: &Params) -> Result<Sources, FieldError> {
        let data = &params.data;
        let archive = open(data.data_path.first(), params.job.hub, "data_path")?;
        let mut train =
            Source::of_archive(&archive, &[&data.train_split], "data_path", data.reader_version)?;
        let valid = match (Sources::given_valid(params)?, &data.valid_split) {
            (Some(given), _) => Some(given),
            (None, Some(name)) if !archive.is_one_file => Some(
                train
                    .sibling(&[name])?
                    .ok_or_else(|| train.no_such_split(name))
                    .at("valid_split")?,
            ),
            (None, _) => train.other_split(VALID_NAMES)?,
        };
        let test = match train.other_split(&["test"]) {
            _ if !data.split.wants_test() => None,
            Ok(test) => test,
            Err(error) => {
                train.notes.push(msg!("data-test-unscored", reason = error.message));
                None
            }
        };
        let is_chosen = data.valid_path.is_some() || data.valid_split.is_some();
        let held_out = [&["test"][..], if is_chosen { VALID_NAMES } else { &[] }].concat();
        let valid_files = valid.as_ref().map_or(&[][..], |valid| &valid.files);
        train.notes.extend(train.splits.unread(&train.files, valid_files, &held_out));
        let [valid, test] = [valid, test].map(|split| {
            split.map(|split| Source { trained: Some(train.clone().into()), ..split })
        });
        Ok(Sources { train, valid, test })
    }

    fn given_valid(params: &Params) -> Result<Option<Source>, FieldError> {
        let mut shared = params.clone();
        shared.data.valid_split = None;
        let first = params.data.valid_path.iter().flat_map(|paths| paths.sources()).next();
        let open = |set: DataSource| {
            Source::for_validation(set.path, &set.apply_to(&shared).at("valid_path")?.0)
        };
        first.map(open).transpose()
    }

    /// Makes the paths mean the same to a trainer that starts in another folder.
    pub fn anchor(data: &mut Data) {
        let all = [&mut data.data_path].into_iter().chain(&mut data.valid_path);
        for typed in all.flat_map(|paths| &mut paths.0) {
            let source = DataSource::new(typed);
            if archive::is_local(source.path) {
                *typed = source.moved_to(&absolute(source.path).display().to_string());
            }
        }
    }

    /// Fetches one source's training files from the Hub, with progress. With a limit on rows, they are
    /// left until needed.
    pub fn download(params: &Params, on_progress: OnProgress) -> Result<(), Message> {
        let data = &params.data;
        // Whatever is wrong with them, reading the data reports.
        let is_wanted = data.max_train_rows.is_none() && !archive::is_local(data.data_path.first());
        let Some(Ok(sources)) = is_wanted.then(|| Sources::of_job(params)) else { return Ok(()) };
        let mut missing = sources.train.files.iter().filter(|file| file.needs_download());
        missing.try_for_each(|file| file.download(on_progress).map(drop))
    }
}

impl Source {
    /// Opens the first of the named splits that exists, or the whole of an archive that has no
    /// splits.
    pub fn of_archive(
        archive: &Arc<Archive>,
        names: &[&str],
        field: &'static str,
        version: ReaderVersion,
    ) -> Result<Source, FieldError> {
        let splits = if archive.is_one_file {
            Splits::default()
        } else {
            Splits::of(archive, names[0], version)
        };
        let whole = Source {
            field,
            notes: Vec::new(),
            trained: None,
            trained_with: None,
            reader_notes: Notes::default(),
            version,
            archive: Arc::clone(archive),
            splits: Arc::new(splits),
            files: Vec::new(),
        };
        if archive.is_one_file {
            return Ok(whole.with_files(archive.files.clone()));
        }
        let mut source = match whole.sibling(names)? {
            Some(split) => split,
            None => {
                let is_usual = names[0] == Data::default().train_split || names.len() > 1;
                let unsplit = whole.splits.unsplit().filter(|_| is_usual);
                let (files, note) =
                    unsplit.ok_or_else(|| whole.no_such_split(names[0])).at(field)?;
                let mut source = whole.with_files(files);
                source.notes.extend(note);
                source
            }
        };
        source.notes.extend(whole.splits.notes.iter().cloned());
        Ok(source)
    }

    /// Returns another split of the same archive.
    fn with_files(&self, files: Vec<Entry>) -> Source {
        let stated = names::shard_count(&files).filter(|_| !self.archive.is_one_file);
        let missing = stated.filter(|&count| count > files.len()).map(|count| {
            msg!("data-shards-missing", path = &files[0].name, found = files.len(), count = count)
        });
        Source {
            notes: missing.into_iter().collect(),
            trained: None,
            trained_with: None,
            reader_notes: Notes::default(),
            archive: Arc::clone(&self.archive),
            splits: Arc::clone(&self.splits),
            files,
            ..*self
        }
    }

    /// Opens the data that `data_path` names as the input of a trained model, by the rules
    /// that the model's own data was read by.
    pub fn given(typed: &str, names: &[&str], run: &Params) -> Result<Source, FieldError> {
        let archive = open(typed, run.job.hub, "data_path")?;
        Source::of_archive(&archive, names, "data_path", run.data.reader_version)
    }

    /// Opens a validation set: the split that `valid_split` names, or else the one with a usual name.
    pub(in crate::data) fn for_validation(
        path: &str,
        params: &Params,
    ) -> Result<Source, FieldError> {
        let usual = [VALID_NAMES, &["test"]].concat();
        let names = params.data.valid_split.as_deref().map_or(usual, |name| vec![name]);
        let archive = open(path, params.job.hub, "valid_path")?;
        Source::of_archive(&archive, &names, "valid_path", params.data.reader_version)
    }

    pub fn archive_name(&self) -> &str {
        &self.archive.name
    }

    pub fn is_whole_file(&self) -> bool {
        self.archive.is_one_file
    }

    /// Opens the first of the named splits that the same archive has.
    pub fn sibling(&self, names: &[&str]) -> Result<Option<Source>, FieldError> {
        Ok(self.splits.named(names).at(self.field)?.map(|files| self.with_files(files)))
    }

    /// Works as [`Self::sibling`] does, but never returns this split itself.
    fn other_split(&self, names: &[&str]) -> Result<Option<Source>, FieldError> {
        Ok(self.sibling(names)?.filter(|other| other.files[0].name != self.files[0].name))
    }

    pub fn no_such_split(&self, name: &str) -> Message {
        self.splits.no_such_split(name)
    }

    pub fn name(&self) -> String {
        self.files[0].name.clone() + if self.files.len() > 1 { ", …" } else { "" }
    }

    /// Drops the files from the first one on that still needs a download, but always keeps one
    /// file. Returns the factor by which to scale a row count, and a warning for the user.
    pub fn skip_downloads(&mut self) -> (f64, Option<Message>) {
        let all = self.files.len();
        let name = self.name();
        let kept = 1 + self.files[1..].iter().take_while(|file| !file.needs_download()).count();
        self.files.truncate(kept);
        (
            all as f64 / kept as f64,
            (kept < all).then(|| msg!("data-partly-read", path = name, read = kept, count = all)),
        )
    }

    pub fn is_plain_text(&self) -> bool {
        self.files.iter().all(formats::is_plain_text)
    }

    /// Finds the file that a cell at `place` names.
    pub(in crate::data) fn beside(&self, place: &Place, name: &str) -> Option<Entry> {
        let table = self
            .files
            .iter()
            .find(|file| place.file.as_deref().is_none_or(|wanted| file.name == wanted))?;
        self.archive.beside(table, name)
    }

    /// Chains the rows of all files. `first` opens the first file now, and `later` opens each of
    /// the others when its turn comes.
    pub(in crate::data) fn rows<T: 'static>(
        &self,
        first: impl FnOnce(&DataFile) -> Result<Rows<T>, Message>,
        later: impl Fn(&DataFile) -> Result<Rows<T>, Message> + 'static,
    ) -> Result<Rows<T>, Message> {
        stage::report(Input::Data, self.field);
        let files = Vec::from_iter(self.files.iter().map(|entry| DataFile {
            entry: entry.clone(),
            version: self.version,
            notes: self.reader_notes.about(entry),
        }));
        let mut first = Some(first(&files[0])?);
        // Another split may be opened between two rows of this one.
        let field = self.field;
        let reporting = |mut rows: Rows<T>| -> Rows<T> {
            Box::new(std::iter::from_fn(move || {
                stage::report(Input::Data, field);
                rows.next()
            }))
        };
        if let Some(only) = first.take_if(|_| self.files.len() == 1) {
            return Ok(reporting(only));
        }
        Ok(reporting(Box::new(files.into_iter().flat_map(move |file| {
            let rows = first.take().map_or_else(|| later(&file), Ok);
            let rows = rows.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
            let name: Arc<str> = file.entry.name.into();
            rows.map(move |row| match row {
                Ok(row) => {
                    Ok(Row { place: Place { file: Some(Arc::clone(&name)), ..row.place }, ..row })
                }
                Err(reason) => Err(msg!("data-in-file", path = &*name, reason = reason)),
            })
        }))))
    }
}
