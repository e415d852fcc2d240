//! Which column holds what: as the job says, or detected from the names.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use super::number::Marks;
use super::{cell, chat_columns, table_columns};
use crate::data::formats::Record;
use crate::msg;
use crate::params::columns::{self, CHATS, Kind, Layout, Slot, fold};
use crate::params::{Params, Task, Trainer, plain};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::{Message, excerpt, list};

/// Nobody means to train on these.
const BOOKKEEPING: &str = "id idx index source category url title lang language fname";
const MAX_COLUMNS_LISTED: usize = 30;

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    /// Each parameter with its column.
    pub columns: Vec<(&'static str, String)>,
    pub trainer: Option<Trainer>,
    /// Some column was chosen by its place, and not by its name.
    pub is_guess: bool,
    /// What detection guessed or left out.
    pub notes: Vec<Message>,
    /// The encoding of the split's first file, if that is a text file.
    pub encoding: Option<&'static str>,
    pub(in crate::data) task: Option<Task>,
    pub(in crate::data) slots: &'static [Slot],
    /// A table's other columns.
    pub(in crate::data) features: Vec<String>,
    /// The columns that hold numbers.
    pub(in crate::data) numbers: BTreeMap<String, Marks>,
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

    pub fn without_bookkeeping(&self) -> Vec<String> {
        self.0
            .iter()
            .filter(|column| BOOKKEEPING.split(' ').all(|name| name != fold(column)))
            .cloned()
            .collect()
    }

    pub fn listed(&self) -> String {
        list(self.0.iter().take(MAX_COLUMNS_LISTED).map(|name| excerpt(name)))
    }

    pub fn note_unused(&self) -> Option<Message> {
        let unused = Unassigned(self.without_bookkeeping());
        (!unused.0.is_empty()).then(|| msg!("data-columns-unused", columns = unused.listed()))
    }
}

pub(in crate::data) fn columns_of(records: &[&Record]) -> Vec<String> {
    let (mut written, mut seen) = (HashSet::new(), HashSet::new());
    let names =
        records.iter().flat_map(|record| record.keys()).filter(|name| written.insert(*name));
    names.filter(|name| seen.insert(fold(name))).map(|name| name.trim().to_owned()).collect()
}

/// The names in `target_columns`, which may hold spaces.
pub fn column_names(given: &str) -> impl Iterator<Item = &str> {
    given.split([',', '，']).map(str::trim).filter(|name| !name.is_empty())
}

/// One reply with a thumbs-up or thumbs-down. Read any other way, the bad replies would be learnt too.
fn is_unpaired_preference(records: &[&Record], columns: &Unassigned) -> bool {
    let has = |names: &str| columns.clone().take(names.split(' '));
    let is_flag = |value: &Value| ["true", "false"].contains(&&*fold(&plain(value)));
    let is_verdict = |column: String| {
        records.iter().all(|record| cell::find(record, &column).is_some_and(is_flag))
    };
    let is_chat = has(CHATS).is_some() || has("completion").is_some();
    has(if is_chat { "kto_tag label" } else { "kto_tag" }).is_some_and(is_verdict)
}

impl Mapping {
    pub fn column(&self, param: &str) -> Option<&str> {
        self.columns.iter().find(|(known, _)| *known == param).map(|(_, column)| column.as_str())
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
        if params.data.text_column.is_none() && is_unpaired_preference(records, &columns) {
            return Err(msg!("data-unpaired-preference")).at(file_field);
        }
        let (all, values) = (columns.clone(), params.values());
        let mut mapping = Mapping { task: Some(task), ..Mapping::default() };
        for param in columns::column_params(task) {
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
        let trainer = params.training.trainer;
        let detected = match task {
            Task::LlmSft => chat_columns::detect(mapping, columns),
            Task::Tabular => table_columns::detect(mapping, columns, records, trainer)?,
            _ => mapping.fit_any(task, trainer, &columns, records)?,
        };
        let needed =
            columns::column_params(task).into_iter().filter(|&param| param != "target_columns");
        detected
            .ok_or_else(|| {
                msg!("data-columns-unclear", columns = all.listed(), params = list(needed))
            })
            .at(file_field)
    }

    /// The columns that a finished model reads: the run's own, or those with usual names, or the only one.
    pub(in crate::data) fn of_inputs(
        records: &[&Record],
        params: &Params,
    ) -> Result<Mapping, Message> {
        let (task, all, values) =
            (params.job.task, Unassigned(columns_of(records)), params.values());
        let unclear =
            || msg!("predict-no-inputs", columns = all.listed(), inputs = list(task.spec().inputs));
        let only = || Some(all.without_bookkeeping()).filter(|left| left.len() == 1)?.pop();
        let mut columns = all.clone();
        if task.writes_text() && task != Task::Vlm {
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
        let is_asked =
            |layout: &&Layout| layout.trainer.is_none_or(|trainer| trainer == Trainer::Pair);
        let slots = columns::layouts(task).find(is_asked).expect("each task has one").slots;
        let mut mapping = Mapping { slots, ..Mapping::default() };
        for (at, slot) in
            slots.iter().filter(|slot| task.spec().inputs.contains(&slot.key)).enumerate()
        {
            let usual = columns::layouts(task)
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

    /// A layout that the names fit is taken before one that needs a guess.
    fn fit_any(
        &self,
        task: Task,
        trainer: Option<Trainer>,
        columns: &Unassigned,
        records: &[&Record],
    ) -> Result<Option<Mapping>, FieldError> {
        let is_asked = |layout: &&Layout| {
            trainer.is_none() || layout.trainer.is_none() || layout.trainer == trainer
        };
        let layouts = Vec::from_iter(columns::layouts(task).filter(is_asked));
        if let (true, Some(trainer)) = (layouts.is_empty(), trainer) {
            let choices = list(columns::layouts(task).filter_map(|layout| layout.trainer));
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
            .filter_map(|layout| self.fit(layout, columns.clone(), records));
        Ok(fitted
            .min_by_key(|mapping| (mapping.is_guess, mapping.takes_classes_for_numbers(records))))
    }

    /// Where a job names the column, it fits the layouts for both.
    fn takes_classes_for_numbers(&self, records: &[&Record]) -> bool {
        let is_strained = |slot: &Slot| {
            let column = self.column(slot.param).unwrap_or_default();
            slot.names().all(|name| name != fold(column))
                && !table_columns::is_quantity(records, column)
        };
        self.slots.iter().filter(|slot| slot.kind == Kind::Number).any(is_strained)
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
        if self.task.is_some_and(Task::is_preference) {
            mapping.columns.extend(chat_columns::take_companions(
                mapping.column("prompt_text_column"),
                &mut columns,
            ));
        }
        for slot in layout.slots.iter().filter(|slot| slot.kind == Kind::Number) {
            let column = mapping.column(slot.param)?.to_owned();
            mapping.numbers.insert(column.clone(), Marks::of(records, &column, Marks::default()));
        }
        mapping.notes.extend(columns.note_unused().filter(|_| self.columns.is_empty()));
        Some(mapping)
    }

    /// Where just enough columns are left, a class or a number takes the shortest, and the rest go in order.
    fn guess(
        &mut self,
        mut missing: Vec<&Slot>,
        columns: &mut Unassigned,
        records: &[&Record],
    ) -> Option<()> {
        let candidates = [columns.without_bookkeeping(), columns.0.clone()];
        let mut left = candidates.into_iter().find(|left| left.len() == missing.len())?;
        let is_short = |slot: &Slot| matches!(slot.kind, Kind::Class | Kind::Number);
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
        let choices =
            list(taken.iter().map(|(param, column)| format!("{param} = “{}”", excerpt(column))));
        self.notes.push(msg!("data-columns-guessed", choices = choices));
        self.columns.extend(taken);
        self.is_guess = true;
    }
}
