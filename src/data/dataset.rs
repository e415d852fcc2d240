//! Streams a split as examples: it opens the files, detects the columns and converts each row.

use std::sync::Arc;

use serde_json::Map;

use crate::data::examples::omissions::{Omissions, RowOmissions};
use crate::data::examples::{
    Example, ExpectedColumns, Fields, Mapping, cell, column_names, example, mapping, table_columns,
};
use crate::data::formats::{self, FileInfo, Record, Row, Rows};
use crate::data::identity::Identity;
use crate::data::source::{Source, Sources};
use crate::io::archive::Archive;
use crate::io::extensions::{is_data_file, is_image_file};
use crate::io::samples::IDENTITY_SAMPLE;
use crate::msg;
use crate::params::{Job, Objective, Params, RowKind, Task, task_columns};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;

/// The columns are detected from this many rows, or from fewer if they are long.
const HEAD_ROWS: usize = 1000;
const HEAD_BYTES: usize = 4 << 20;

/// A split's stream of examples, with the column mapping that produces them.
pub struct Dataset {
    pub mapping: Mapping,
    pub examples: Rows<Example>,
}

/// A split whose first rows have been read, but whose columns are not yet mapped.
pub struct Opened {
    source: Source,
    head: Vec<Row<Record>>,
    rest: Rows<Record>,
    info: FileInfo,
}

impl Dataset {
    /// Starts to stream a source.
    pub fn open(source: &Source, params: &Params) -> Result<Dataset, FieldError> {
        if params.job.task.spec().rows == RowKind::Documents && source.is_plain_text() {
            return Dataset::of_lines(source);
        }
        Opened::new(source, params.job.task)?.with_identity(params)?.read_as(params)
    }

    /// Sets `trainer` to the one that the training data has, if that changes the job's objective.
    pub fn settle_trainer(params: &mut Params) -> Result<(), FieldError> {
        if task_columns::has_several_objectives(params.job.task) {
            let mut detected = params.clone();
            let (first, _) = super::job_for_each_source(params)?.remove(0);
            let train = Sources::of_job(&first)?.train;
            detected.training.trainer = Dataset::open(&train, &first)?.mapping.trainer;
            if detected.objective() != params.objective() {
                *params = detected;
            }
        }
        Ok(())
    }

    /// Streams plain text files, a line at a time.
    fn of_lines(source: &Source) -> Result<Dataset, FieldError> {
        let mut info = FileInfo::default();
        let later = |file: &_| formats::lines(file, &mut FileInfo::default());
        let lines = source.rows(|file| formats::lines(file, &mut info), later).at(source.field)?;
        let example = |row: Row<String>| row.and_then(|text| Ok(Example::Line { text }));
        Ok(Dataset {
            mapping: Mapping {
                notes: source.notes.clone(),
                encoding: info.encoding,
                ..Mapping::default()
            },
            examples: Box::new(lines.map(move |row| row.map(example))),
        })
    }

    /// Streams the inputs for a trained model, which need no reply or label. For a language model
    /// they are chats.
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
            let lines = Dataset::of_lines(source)?.examples;
            let examples = Box::new(lines.map(move |row| row.map(|row| row.and_then(ask))));
            return Ok(Dataset { mapping: Mapping::default(), examples });
        }
        let opened = Opened::new(source, task)?;
        if task.spec().objective == Objective::Reward {
            let as_chats =
                Params { job: Job { task: Task::LlmSft, ..params.job.clone() }, ..params.clone() };
            return if opened.mapping(params).is_ok() {
                opened.read_as(params)
            } else {
                opened.read_as(&as_chats)
            };
        }
        let mapping = Mapping::of_inputs(&opened.readable(), params).at(source.field)?;
        Ok(opened.read(mapping, move |record, mapping, beside, omitted| {
            example::read_question(task, record, mapping, beside, omitted)
        }))
    }

    /// Streams each image as an example to be captioned. Returns `None` unless the path holds
    /// images and no table.
    pub fn of_bare_images(typed: &str, params: &Params) -> Option<Dataset> {
        let files = Archive::find(typed, params.job.hub).ok()?.files;
        let has_table =
            files.iter().any(|file| is_data_file(&file.name) && !formats::is_plain_text(file));
        let images = Vec::from_iter(files.into_iter().filter(|file| is_image_file(&file.name)));
        let row = |(line, file)| {
            Ok(Row::new(
                line,
                Ok(Example::Fields(Fields { images: vec![file], ..Fields::default() })),
            ))
        };
        (!has_table && !images.is_empty()).then(|| Dataset {
            mapping: Mapping::default(),
            examples: Box::new((1..).zip(images).map(row)),
        })
    }

    /// Streams a table by the columns that a model was made for. Its rows need targets only if they
    /// are to be scored.
    pub fn of_schema(
        source: &Source,
        schema: &ExpectedColumns,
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
        let mut info = FileInfo::default();
        let later = move |file: &_| formats::records(file, task, &mut FileInfo::default());
        let mut rest =
            source.rows(|file| formats::records(file, task, &mut info), later).at(source.field)?;
        let mut head = Vec::new();
        let mut bytes = 0;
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
        Ok(Opened { source: source.clone(), head, rest, info })
    }

    /// Fills in `model_name` and `model_author`. The built-in rows cannot do without them.
    fn with_identity(mut self, params: &Params) -> Result<Opened, FieldError> {
        if !params.job.task.writes_text() {
            return Ok(self);
        }
        let identity = Identity::of(params);
        let is_built_in = self.source.archive_name() == IDENTITY_SAMPLE;
        for (field, message) in identity.unfilled(&self.readable(), &self.source.name()) {
            if is_built_in {
                return Err(message).at(field);
            }
            self.source.notes.push(message);
        }
        let fill = |row: Row<Record>| row.and_then(|record| Ok(identity.fill(record)));
        self.head = self.head.into_iter().map(fill).collect();
        let rest = self.rest.map(move |row| Ok(row?.and_then(|record| Ok(identity.fill(record)))));
        Ok(Opened { rest: Box::new(rest), ..self })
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

    /// Maps the columns for the objective that the training split has, since a small validation
    /// split may not show that its rows have lists of labels.
    fn mapping_as_trained(&self, params: &Params) -> Result<Mapping, FieldError> {
        let may_differ = task_columns::has_several_objectives(params.job.task);
        let Some(trained) = self.source.trained.as_ref().filter(|_| may_differ) else {
            return self.mapping(params);
        };
        let theirs =
            Dataset::open(trained, self.source.trained_with.as_deref().unwrap_or(params))?.mapping;
        let mut params = params.clone();
        params.training.trainer = theirs.trainer;
        Ok(Mapping { label_format: theirs.label_format, ..self.mapping(&params)? })
    }

    fn read_as(self, params: &Params) -> Result<Dataset, FieldError> {
        let mut mapping = self.mapping_as_trained(params)?;
        // A guess goes by the order of the columns, which may differ between the splits.
        if let Some(trained) = self.source.trained.as_ref().filter(|_| mapping.is_guess) {
            let theirs = Opened::new(trained, params.job.task)?
                .mapping(self.source.trained_with.as_deref().unwrap_or(params))?;
            let own = self.columns();
            if theirs.columns.iter().all(|(_, column)| own.contains(column)) {
                mapping = theirs;
            }
        }
        Ok(self.read(mapping, example::read))
    }

    fn read(
        self,
        mut mapping: Mapping,
        read: impl Fn(
            &Record,
            &Mapping,
            example::FindFile,
            &mut RowOmissions,
        ) -> Result<Example, Message>
        + 'static,
    ) -> Dataset {
        mapping.notes.splice(..0, self.source.notes.iter().cloned());
        mapping.encoding = self.info.encoding;
        mapping.omissions =
            Omissions::in_file(&self.source.name(), self.source.reader_notes.clone());
        let reader = mapping.clone();
        let source = Arc::new(self.source);
        let read = move |row: Row<Record>| {
            let place = row.place.clone();
            row.and_then(|record| {
                let mut omitted = RowOmissions::default();
                let beside = &|name: &str| source.beside(&place, name);
                let example = read(&record, &reader, beside, &mut omitted)?;
                omitted.add_columns(&record, reader.mapped());
                reader.omissions.count(omitted, &place);
                Ok(example)
            })
        };
        let records = self.head.into_iter().map(Ok).chain(self.rest);
        Dataset { mapping, examples: Box::new(records.map(move |row| row.map(&read))) }
    }
}

impl Sources {
    /// Works as [`Self::of_job`] does, but drops a test split that has no labels, such as a
    /// competition's.
    pub fn labelled(params: &Params) -> Result<Sources, FieldError> {
        let mut sources = Sources::of_job(params)?;
        let Some(test) = sources.test.as_ref().filter(|_| !params.job.task.is_causal()) else {
            return Ok(sources);
        };
        let mapping = Dataset::open(&sources.train, params)?.mapping;
        let opened = Opened::new(test, params.job.task)?;
        let labels = ["target_column", "target_columns", "tags_column", "answer_column"]
            .map(|param| mapping.column(param));
        let is_there = |column| {
            opened
                .readable()
                .iter()
                .any(|record| cell::find(record, column).is_some_and(|cell| cell != ""))
        };
        if !labels.into_iter().flatten().flat_map(column_names).all(is_there) {
            sources.train.notes.push(msg!("data-test-unlabelled", path = test.name()));
            sources.test = None;
        }
        Ok(sources)
    }
}
