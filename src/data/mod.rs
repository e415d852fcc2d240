//! Files to rows to examples. Checks, previews and training all read through here, so they agree.

mod cell;
mod chat;
mod chat_columns;
mod example;
mod formats;
pub mod image;
mod literal;
mod mapping;
mod number;
mod parts;
mod row;
mod source;
mod structured;
mod table_columns;
pub mod tabular;
pub mod text;
pub mod tokenize;

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::data::tabular::Schema;
use crate::io::archive::Archive;
use crate::io::extensions::is_data_file;
use crate::io::text::at_line;
use crate::msg;
use crate::params::columns::{fold, narrow, narrow_sign};
use crate::params::{Job, Params, Task};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;
pub use chat::{Chat, Role, Turn};
pub use example::{Example, Fields};
pub use mapping::{Mapping, column_names};
pub use parts::{VALID_NAMES, names_part};
pub use row::{Place, Row};
pub use source::{Source, Sources};
pub use table_columns::read_given;

/// The columns are detected from this many rows, or from fewer if they are long.
const HEAD_ROWS: usize = 1000;
const HEAD_BYTES: usize = 4 << 20;

/// Cells by column name.
type Record = Map<String, Value>;

/// An error ends the reading; a bad row does not.
pub type Rows<T> = Box<dyn Iterator<Item = Result<Row<T>, Message>>>;

pub struct Dataset {
    pub mapping: Mapping,
    pub examples: Rows<Example>,
}

/// A source's first rows, before any column has a meaning.
pub struct Opened {
    source: Source,
    head: Vec<Row<Record>>,
    rest: Rows<Record>,
    notes: Vec<Message>,
}

impl Dataset {
    /// Starts to stream a source.
    pub fn open(source: &Source, params: &Params) -> Result<Dataset, FieldError> {
        if params.job.task == Task::LlmPretrain && source.is_plain_text() {
            let mapping = Mapping { notes: source.notes.clone(), ..Mapping::default() };
            return Ok(Dataset {
                mapping,
                examples: source.rows(formats::lines, formats::lines).at(source.field)?,
            });
        }
        Opened::new(source, params.job.task)?.read_as(params)
    }

    /// Streams what a finished model is to be given: rows with no need of a reply or a label. A language model's are chats.
    pub fn questions(source: &Source, params: &Params) -> Result<Dataset, FieldError> {
        let task = params.job.task;
        if source.is_plain_text() {
            let ask = move |example| match example {
                Example::Line { text } => Example::of_inputs(
                    task,
                    &Record::from_iter([("text".into(), text.trim_end().into())]),
                ),
                other => Ok(other),
            };
            let lines = source.rows(formats::lines, formats::lines).at(source.field)?;
            let examples = Box::new(lines.map(move |row| row.map(|row| row.and_then(ask))));
            return Ok(Dataset { mapping: Mapping::default(), examples });
        }
        let opened = Opened::new(source, task)?;
        if task == Task::LlmReward {
            let as_chats =
                Params { job: Job { task: Task::LlmSft, ..params.job.clone() }, ..params.clone() };
            return if opened.mapping(params).is_ok() {
                opened.read_as(params)
            } else {
                opened.read_as(&as_chats)
            };
        }
        let mapping = Mapping::of_inputs(&opened.readable(), params).at(source.field)?;
        Ok(opened.read(mapping, move |record, mapping, beside| {
            match task.writes_text() && task != Task::Vlm {
                true => chat::read_question(record, mapping),
                false => example::by_slots(record, mapping, beside).map(Example::Fields),
            }
        }))
    }

    /// Each image by itself, to be captioned. `None` unless there are images and no table.
    pub fn of_bare_images(typed: &str) -> Option<Dataset> {
        let files = Archive::open(typed).ok()?.files;
        let has_table =
            files.iter().any(|file| is_data_file(&file.name) && !formats::is_plain_text(file));
        let images = Vec::from_iter(
            files.into_iter().filter(|file| crate::data::image::is_picture(&file.name)),
        );
        let row = |(line, file)| {
            Ok(Row::new(
                line,
                Ok(Example::Fields(Fields { image: Some(file), ..Fields::default() })),
            ))
        };
        (!has_table && !images.is_empty()).then(|| Dataset {
            mapping: Mapping::default(),
            examples: Box::new((1..).zip(images).map(row)),
        })
    }

    /// Streams a table by the columns that a model was made for. Its rows need targets only if they are to be scored.
    pub fn of_schema(
        source: &Source,
        schema: &Schema,
        is_scored: bool,
    ) -> Result<Dataset, FieldError> {
        let opened = Opened::new(source, Task::Tabular)?;
        let mapping =
            table_columns::of_schema(&opened.readable(), schema, is_scored).at(source.field)?;
        Ok(opened.read(mapping, example::read))
    }
}

impl Opened {
    pub fn new(source: &Source, task: Task) -> Result<Opened, FieldError> {
        let mut notes = source.notes.clone();
        let later = move |file: &_| formats::records(file, task, &mut Vec::new());
        let mut rest =
            source.rows(|file| formats::records(file, task, &mut notes), later).at(source.field)?;
        let (mut head, mut bytes) = (Vec::new(), 0);
        while head.len() < HEAD_ROWS
            && bytes < HEAD_BYTES
            && let Some(row) = rest.next().transpose().at(source.field)?
        {
            bytes += row.content.iter().flat_map(Map::values).map(cell::size).sum::<usize>();
            head.push(row);
        }
        if head.iter().all(|row| row.content.is_err()) {
            let cause = head
                .first()
                .and_then(|row| Some(row.place.say(row.content.as_ref().err()?.clone())));
            return Err(FieldError::new(
                source.field,
                cause.unwrap_or_else(|| msg!("data-empty", path = source.name())),
            ));
        }
        Ok(Opened { source: source.clone(), head, rest, notes })
    }

    fn readable(&self) -> Vec<&Record> {
        self.head.iter().filter_map(|row| row.content.as_ref().ok()).collect()
    }

    pub fn columns(&self) -> Vec<String> {
        mapping::columns_of(&self.readable())
    }

    pub fn mapping(&self, params: &Params) -> Result<Mapping, FieldError> {
        Mapping::detect(&self.readable(), params, self.source.field)
    }

    fn read_as(self, params: &Params) -> Result<Dataset, FieldError> {
        let mut mapping = self.mapping(params)?;
        // A guess goes by the order of the columns, which may differ between the parts.
        if let Some(trained) = self.source.trained.as_ref().filter(|_| mapping.is_guess) {
            let (theirs, own) =
                (Opened::new(trained, params.job.task)?.mapping(params)?, self.columns());
            if theirs.columns.iter().all(|(_, column)| own.contains(column)) {
                mapping = theirs;
            }
        }
        Ok(self.read(mapping, example::read))
    }

    fn read(
        self,
        mut mapping: Mapping,
        read: impl Fn(&Record, &Mapping, example::Beside) -> Result<Example, Message> + 'static,
    ) -> Dataset {
        mapping.notes.splice(..0, self.notes);
        let (reader, source) = (mapping.clone(), Arc::new(self.source));
        let read = move |row: Row<Record>| {
            let place = row.place.clone();
            row.and_then(|record| read(&record, &reader, &|name| source.beside(&place, name)))
        };
        let records = self.head.into_iter().map(Ok).chain(self.rest);
        Dataset { mapping, examples: Box::new(records.map(move |row| row.map(&read))) }
    }
}
