//! Maps columns to their roles, as the job says or as detected from their names.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::labels::LabelFormat;
use super::number::{self, Notation};
use super::omissions::Omissions;
use super::{cell, chat_columns, feedback, table_columns};
use crate::data::formats::Record;
use crate::msg;
use crate::params::columns::{self, CHATS, Kind, Layout, Slot, fold};
use crate::params::{
    Objective, Params, ReaderVersion, RowKind, Task, Trainer, plain, task_columns,
};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::{Message, excerpt, list};

/// The names of metadata columns, which a guess passes over.
const METADATA_COLUMNS: &str = "id idx index source category url title lang language fname";
const MAX_COLUMNS_LISTED: usize = 30;
/// Relevance is graded on scales of up to five points. Higher numbers are rather ids or counts.
const HIGHEST_GRADE: f64 = 5.0;

/// The role of each column, and what else was found out on opening the data.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    /// Each column parameter, paired with the column that it refers to.
    pub columns: Vec<(&'static str, String)>,
    pub trainer: Option<Trainer>,
    /// Whether some column was chosen by its position, and not by its name.
    pub is_guess: bool,
    /// Warnings about what detection guessed or left out.
    pub notes: Vec<Message>,
    /// What the rows that have been streamed so far hold, and the model does not get.
    pub omissions: Omissions,
    /// The encoding of the split's first file, if that is a text file.
    pub encoding: Option<&'static str>,
    pub(in crate::data) reader_version: ReaderVersion,
    pub(in crate::data) task: Option<Task>,
    pub(in crate::data) slots: &'static [Slot],
    /// The feature columns of a table.
    pub(in crate::data) features: Vec<String>,
    pub(in crate::data) label_format: LabelFormat,
    /// The columns that hold numbers.
    pub(in crate::data) numbers: BTreeMap<String, Notation>,
}

/// The columns that have no role yet, in the file's order.
#[derive(Clone)]
pub(in crate::data) struct Unassigned(pub Vec<String>);

impl Unassigned {
    pub fn take<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> Option<String> {
        let at = names
            .into_iter()
            .find_map(|name| self.0.iter().position(|column| fold(column) == fold(name)))?;
        Some(self.0.remove(at))
    }

    pub fn without_metadata(&self) -> Vec<String> {
        self.0
            .iter()
            .filter(|column| METADATA_COLUMNS.split(' ').all(|name| name != fold(column)))
            .cloned()
            .collect()
    }

    pub fn listed(&self) -> String {
        list(self.0.iter().take(MAX_COLUMNS_LISTED).map(|name| excerpt(name)))
    }
}

pub(in crate::data) fn columns_of(records: &[&Record]) -> Vec<String> {
    let mut written = HashSet::new();
    let mut seen = HashSet::new();
    let names =
        records.iter().flat_map(|record| record.keys()).filter(|name| written.insert(*name));
    names.filter(|name| seen.insert(fold(name))).map(|name| name.trim().to_owned()).collect()
}

/// Splits `target_columns` into names, which may hold spaces.
pub fn column_names(given: &str) -> impl Iterator<Item = &str> {
    given.split([',', '，']).map(str::trim).filter(|name| !name.is_empty())
}

/// Whether each row is one reply with a thumbs-up or thumbs-down, as for KTO. If such data were
/// read any other way, the bad replies would be learnt too.
fn is_unpaired_preference(records: &[&Record], columns: &Unassigned) -> bool {
    let has = |names: &str| columns.clone().take(names.split(' '));
    let is_flag = |value: &Value| ["true", "false"].contains(&&*fold(&plain(value)));
    let is_verdict = |column: String| {
        records.iter().all(|record| cell::find(record, &column).is_some_and(is_flag))
    };
    let is_chat = has(CHATS).is_some() || has("completion").is_some();
    has(if is_chat { "kto_tag label" } else { "kto_tag" }).is_some_and(is_verdict)
}

/// Whether a model that was trained for this task is prompted with a text-only chat.
pub fn is_prompted_by_chat(task: Task) -> bool {
    task.writes_text() && !task.reads_images()
}

impl Mapping {
    pub fn column(&self, param: &str) -> Option<&str> {
        self.columns.iter().find(|(known, _)| *known == param).map(|(_, column)| column.as_str())
    }

    /// Returns every column that has a role.
    pub(in crate::data) fn mapped(&self) -> impl Iterator<Item = &str> {
        let lists = self.column("target_columns").into_iter().flat_map(column_names);
        let single = self.columns.iter().map(|(_, column)| column);
        single.chain(&self.features).map(String::as_str).chain(lists)
    }

    pub fn holds_numbers(&self, column: &str) -> bool {
        self.numbers.contains_key(column)
    }

    pub(in crate::data) fn detect(
        records: &[&Record],
        params: &Params,
        file_field: &str,
    ) -> Result<Mapping, FieldError> {
        let task = params.job.task;
        let mut columns = Unassigned(columns_of(records));
        if task.spec().rows != RowKind::RatedReplies
            && params.data.text_column.is_none()
            && is_unpaired_preference(records, &columns)
        {
            return Err(msg!("data-unpaired-preference")).at(file_field);
        }
        let all = columns.clone();
        let values = params.values();
        let reader_version = params.data.reader_version;
        let mut mapping = Mapping { task: Some(task), reader_version, ..Mapping::default() };
        for param in task_columns::column_params(task) {
            let Some(given) = values[param].as_str() else { continue };
            let names =
                if param == "target_columns" { column_names(given).collect() } else { vec![given] };
            let mut take = |name: &str| match (columns.take([name]), all.clone().take([name])) {
                (Some(column), _) => Ok(column),
                (None, Some(column)) => Err(msg!("data-column-taken", column = column)),
                (None, None) => {
                    Err(msg!("data-no-such-column", column = name, columns = all.listed()))
                }
            };
            let found =
                names.into_iter().map(&mut take).collect::<Result<Vec<_>, _>>().at(param)?;
            mapping.columns.push((param, found.join(",")));
        }
        // A classifier once ignored `trainer`, so a value that is meant for another task is no error.
        let is_foreign = |trainer: &mut Trainer| {
            task.spec().objective == Objective::Classification
                && !task_columns::trainers(task).contains(trainer)
        };
        let mut trainer = params.training.trainer;
        let foreign =
            trainer.take_if(is_foreign).filter(|_| task_columns::has_several_objectives(task));
        mapping
            .notes
            .extend(foreign.map(|trainer| msg!("trainer-ignored", value = trainer.to_string())));
        let detected = match task.spec().rows {
            RowKind::Chats => chat_columns::detect(mapping, columns),
            RowKind::TableRows => table_columns::detect(mapping, columns, records, trainer)?,
            RowKind::Documents
            | RowKind::PreferencePairs
            | RowKind::RatedReplies
            | RowKind::Prompts
            | RowKind::ImageChats
            | RowKind::LabelledTexts
            | RowKind::Images => mapping.fit_any(task, trainer, &columns, records)?,
        };
        let needed = task_columns::column_params(task)
            .into_iter()
            .filter(|&param| param != "target_columns");
        detected
            .ok_or_else(|| {
                msg!(
                    "data-columns-unclear",
                    columns = all.listed(),
                    params = Vec::from_iter(needed.map(|name| msg!("field", name = name)))
                )
            })
            .at(file_field)
    }

    /// Maps the columns that a trained model reads: the run's own, or those with the usual names,
    /// or the only one.
    pub(in crate::data) fn of_inputs(
        records: &[&Record],
        params: &Params,
    ) -> Result<Mapping, Message> {
        let task = params.job.task;
        let all = Unassigned(columns_of(records));
        let values = params.values();
        let unclear =
            || msg!("predict-no-inputs", columns = all.listed(), inputs = list(task.spec().inputs));
        let only = || Some(all.without_metadata()).filter(|left| left.len() == 1)?.pop();
        let mut columns = all.clone();
        if is_prompted_by_chat(task) {
            let own = values["prompt_text_column"].as_str().or(values["text_column"].as_str());
            let usual = [CHATS, columns::PROMPTS, columns::DOCUMENTS]
                .into_iter()
                .flat_map(|names| names.split(' '));
            let column =
                columns.take(own.into_iter().chain(usual)).or_else(only).ok_or_else(unclear)?;
            return Ok(Mapping {
                columns: vec![("prompt_text_column", column)],
                ..Mapping::default()
            });
        }
        if task.spec().rows == RowKind::ImageChats
            && let Ok(chats) = Mapping::detect(records, params, "data_path")
            && chats.slots.iter().any(|slot| slot.kind == Kind::Turns)
            && !chats.is_guess
        {
            return Ok(chats);
        }
        let is_asked = |layout: &&Layout| {
            matches!(layout.trainer, None | Some(Trainer::Pair | Trainer::Classification))
        };
        let slots = task_columns::layouts(task).find(is_asked).expect("each task has one").slots;
        let mut mapping = Mapping { slots, ..Mapping::default() };
        for (at, slot) in
            slots.iter().filter(|slot| task.spec().inputs.contains(&slot.key)).enumerate()
        {
            let usual = task_columns::layouts(task)
                .flat_map(|layout| layout.slots)
                .filter(|other| other.param == slot.param);
            let names = values[slot.param]
                .as_str()
                .into_iter()
                .chain(usual.flat_map(Slot::names).map(|name| name as &str));
            match columns.take(names).or_else(|| only().filter(|_| at == 0)) {
                Some(column) => mapping.columns.push((slot.param, column)),
                None if slot.key == "sentence2" || slot.is_optional => {}
                None => return Err(unclear()),
            }
        }
        Ok(mapping)
    }

    /// Fits the best of the task's layouts. One that the names fit wins over one that needs a
    /// guess.
    fn fit_any(
        &self,
        task: Task,
        trainer: Option<Trainer>,
        columns: &Unassigned,
        records: &[&Record],
    ) -> Result<Option<Mapping>, FieldError> {
        let is_asked = |layout: &&Layout| {
            layout.since <= self.reader_version
                && (trainer.is_none() || layout.trainer.is_none() || layout.trainer == trainer)
        };
        let layouts = Vec::from_iter(task_columns::layouts(task).filter(is_asked));
        if let (true, Some(trainer)) = (layouts.is_empty(), trainer) {
            let choices = list(task_columns::trainers(task));
            return Err(msg!("value-not-a-choice", value = trainer.to_string(), choices = choices))
                .at("trainer");
        }
        let has_given = |layout: &&Layout| {
            trainer.is_some()
                || self
                    .columns
                    .iter()
                    .all(|(param, _)| layout.slots.iter().any(|slot| slot.param == *param))
        };
        let fitted = layouts
            .into_iter()
            .filter(has_given)
            .filter_map(|layout| self.fit(layout, columns.clone(), records))
            .filter(|mapping| trainer.is_some() || !mapping.splits_labels());
        Ok(fitted.min_by_key(|mapping| {
            let is_doubtful = mapping.is_guess && !mapping.reads_grades(records);
            (is_doubtful, mapping.takes_classes_for_numbers(records))
        }))
    }

    /// Whether the column of relevances holds grades, of which some are 0. Such a column is read whatever its
    /// name, since a layout without it would train on the irrelevant passages as positives.
    fn reads_grades(&self, records: &[&Record]) -> bool {
        let holds_grades = |slot: &Slot| {
            let column = self.column(slot.param).unwrap_or_default();
            let cells = records.iter().filter_map(|record| cell::find(record, column));
            let grades =
                Vec::from_iter(cells.filter_map(|value| feedback::relevance(value, column).ok()));
            grades.contains(&0.0)
                && grades.iter().all(|grade| (0.0..=HIGHEST_GRADE).contains(grade))
        };
        self.slots.iter().filter(|slot| slot.kind == Kind::Relevance).any(holds_grades)
    }

    /// Whether labels would be split at separators. A class's name may hold a comma, so the job has
    /// to ask for that.
    fn splits_labels(&self) -> bool {
        self.label_format == LabelFormat::Separated
            && self.slots.iter().any(|slot| slot.kind == Kind::Labels)
    }

    /// Whether a column of classes is mapped to a numeric slot. This breaks a tie, since a column
    /// that the job names fits the layouts for both.
    fn takes_classes_for_numbers(&self, records: &[&Record]) -> bool {
        let holds_classes = |slot: &Slot| {
            let column = self.column(slot.param).unwrap_or_default();
            slot.names().all(|name| name != fold(column))
                && !table_columns::is_quantity(records, column)
        };
        self.slots.iter().filter(|slot| slot.kind == Kind::Number).any(holds_classes)
    }

    fn fit(
        &self,
        layout: &'static Layout,
        mut columns: Unassigned,
        records: &[&Record],
    ) -> Option<Mapping> {
        let mut mapping = Mapping { trainer: layout.trainer, slots: layout.slots, ..self.clone() };
        mapping.columns.retain(|(param, _)| layout.slots.iter().any(|slot| slot.param == *param));
        let mut missing = Vec::new();
        for slot in layout.slots.iter().filter(|slot| self.column(slot.param).is_none()) {
            match columns.take(slot.names()) {
                Some(column) => mapping.columns.push((slot.param, column)),
                None => missing.extend((!slot.is_optional).then_some(slot)),
            }
        }
        if !missing.is_empty() {
            mapping.guess(missing, &mut columns, records)?;
        }
        if self.task.is_some_and(|task| task.is_preference() || task.samples_replies()) {
            mapping.columns.extend(chat_columns::take_companions(
                mapping.column("prompt_text_column"),
                &mut columns,
            ));
        }
        for slot in layout.slots.iter().filter(|slot| slot.kind == Kind::Labels) {
            let column = mapping.column(slot.param)?.to_owned();
            mapping.label_format = LabelFormat::of(records, &column);
            if let LabelFormat::MultiHot(count) = mapping.label_format {
                mapping.notes.push(msg!("labels-multi-hot", column = column, count = count));
            }
        }
        for slot in layout.slots.iter().filter(|slot| slot.kind == Kind::Number) {
            let column = mapping.column(slot.param)?.to_owned();
            let values = number::present(records, &column);
            let notation = Notation::detect(&values, self.reader_version);
            mapping.notes.extend(notation.note(&values, &column));
            mapping.numbers.insert(column, notation);
        }
        Some(mapping)
    }

    /// Guesses the missing columns where exactly enough are left. A class or a number takes the
    /// shortest column, and the rest go in order.
    fn guess(
        &mut self,
        mut missing: Vec<&Slot>,
        columns: &mut Unassigned,
        records: &[&Record],
    ) -> Option<()> {
        let candidates = [columns.without_metadata(), columns.0.clone()];
        let mut left = candidates.into_iter().find(|left| left.len() == missing.len())?;
        let is_short = |slot: &Slot| {
            matches!(
                slot.kind,
                Kind::Class | Kind::Labels | Kind::Number | Kind::Verdict | Kind::Relevance
            )
        };
        let length = |column: &String| -> usize {
            records
                .iter()
                .filter_map(|record| cell::find(record, column))
                .map(|value| plain(value).len())
                .sum()
        };
        missing.sort_by_key(|slot| !is_short(slot));
        let mut taken = Vec::new();
        for slot in missing {
            let at = if is_short(slot) {
                (0..left.len()).rev().min_by_key(|&at| length(&left[at]))?
            } else {
                0
            };
            taken.push((slot.param, columns.take([&*left.remove(at)])?));
        }
        self.take_as_guess(taken);
        Some(())
    }

    pub(in crate::data) fn take_as_guess(&mut self, taken: Vec<(&'static str, String)>) {
        let choices = Vec::from_iter(taken.iter().map(|(param, column)| {
            msg!("setting", name = *param, value = format!("“{}”", excerpt(column)))
        }));
        self.notes.push(msg!("data-columns-guessed", choices = choices));
        self.columns.extend(taken);
        self.is_guess = true;
    }
}
