//! Maps and reads the columns of tabular data. Every column but the id and the targets is a numeric
//! or categorical feature.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::mapping::{Mapping, Unassigned, column_names, columns_of};
use super::number::{Marks, Notation, common_unit, is_missing, present, unit_of};
use super::{Fields, cell};
use crate::data::formats::Record;
use crate::msg;
use crate::params::columns::fold;
use crate::params::{ReaderVersion, Task, Trainer, plain, task_columns};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::{Message, excerpt};

/// A target with more whole numbers than this is a quantity.
const MAX_NUMBERED_CLASSES: usize = 20;

fn distinct(values: &[&Value]) -> usize {
    BTreeSet::from_iter(values.iter().map(|value| value.to_string())).len()
}

/// Whether a column is numeric. A few texts are tolerated, so that a typo is reported by its line
/// and does not make the column categorical. A text that recurs among a few values, as `3+` does,
/// is no typo.
fn is_mostly_numbers(values: &[&Value], notation: &Notation) -> bool {
    let texts = Vec::from_iter(values.iter().copied().filter(|value| !notation.is_number(value)));
    let is_category = distinct(&texts) < texts.len() && distinct(values) <= MAX_NUMBERED_CLASSES;
    !values.is_empty() && 10 * texts.len() <= values.len() && !is_category
}

/// Whether a column holds plain numbers that are too many or too fine to be classes.
pub fn is_quantity(records: &[&Record], column: &str) -> bool {
    let values = present(records, column);
    let classes = BTreeSet::from_iter(values.iter().flat_map(|value| cell::class(value, column)));
    is_mostly_numbers(&values, &Notation::default())
        && (classes.len() > MAX_NUMBERED_CLASSES
            || classes.iter().any(|class| class.parse::<i64>().is_err()))
}

/// Returns the unit of a column of prices or measurements. A few whole numbers with a suffix, such
/// as `3G` and `4G`, are categories.
fn measured_in(values: &[&Value], version: ReaderVersion) -> Option<String> {
    let notation = Notation::in_unit(values, Some(common_unit(values, version)?));
    let has_fraction = |value: &&Value| notation.read(value, "").is_ok_and(|x| x.fract() != 0.0);
    let is_measured = notation.is_money()
        || distinct(values) > MAX_NUMBERED_CLASSES
        || values.iter().any(has_fraction);
    notation.unit.clone().filter(|_| is_measured && is_mostly_numbers(values, &notation))
}

/// Returns a warning for a categorical column in which most values look like numbers.
fn note_categories(values: &[&Value], column: &str) -> Option<Message> {
    let is_number = |value: &&&Value| Notation::default().is_number(value);
    let with_unit = Vec::from_iter(values.iter().copied().filter(|value| unit_of(value).is_some()));
    let plain_count = values.iter().filter(is_number).count();
    // `3G` and `2nd` are names, whereas `3 kg` is a quantity.
    let are_names = plain_count == 0
        && distinct(values) <= MAX_NUMBERED_CLASSES.min(values.len() / 2)
        && with_unit.iter().all(|value| !plain(value).trim().contains([' ', '.']));
    let odd = values.iter().find(|value| !is_number(value))?;
    (2 * (plain_count + with_unit.len()) >= values.len() && !are_names).then(|| {
        msg!("data-numbers-as-categories", column = excerpt(column), value = excerpt(&plain(odd)))
    })
}

fn targets(mapping: &Mapping) -> impl Iterator<Item = &str> {
    let single = mapping
        .columns
        .iter()
        .filter(|(param, _)| *param == "target_column")
        .map(|(_, column)| column.as_str());
    single.chain(mapping.column("target_columns").into_iter().flat_map(column_names))
}

/// Completes `mapping`, which holds the columns that the job gave. Returns `None` if no feature is
/// left.
pub fn detect(
    mut mapping: Mapping,
    mut columns: Unassigned,
    records: &[&Record],
    trainer: Option<Trainer>,
) -> Result<Option<Mapping>, FieldError> {
    if let Some(other) =
        trainer.filter(|trainer| ![Trainer::Classification, Trainer::Regression].contains(trainer))
    {
        let value = other.to_string();
        let choices = "classification, regression";
        return Err(msg!("value-not-a-choice", value = value, choices = choices)).at("trainer");
    }
    let Some([id, target, _]) =
        task_columns::layouts(Task::Tabular).next().map(|layout| layout.slots)
    else {
        unreachable!("as the table has them")
    };
    if mapping.column(id.param).is_none() {
        mapping.columns.extend(columns.take(id.names()).map(|column| (id.param, column)));
    }
    if targets(&mapping).next().is_none() {
        let is_numbered = |column: &mut String| {
            ["y", "target", "label"]
                .contains(&fold(column).trim_end_matches(|c: char| c.is_ascii_digit() || c == '_'))
                && column.ends_with(|c: char| c.is_ascii_digit())
        };
        if let Some(column) = columns.take(target.names()) {
            mapping.columns.push((target.param, column));
        } else if let numbered @ [_, ..] =
            &Vec::from_iter(columns.0.extract_if(.., is_numbered))[..]
        {
            mapping.columns.push(("target_columns", numbered.join(",")));
        } else {
            mapping.take_as_guess(Vec::from_iter(columns.0.pop().map(|last| (target.param, last))));
        }
    }
    let version = mapping.reader_version;
    let unit = |column: &str| measured_in(&present(records, column), version);
    let is_regression = trainer.map_or_else(
        || targets(&mapping).all(|column| is_quantity(records, column) || unit(column).is_some()),
        |given| given == Trainer::Regression,
    );
    let numeric_features =
        columns.0.iter().map(|column| (&**column, unit(column))).filter(|(column, unit)| {
            unit.is_some() || is_mostly_numbers(&present(records, column), &Notation::default())
        });
    let numeric_targets = targets(&mapping)
        .filter(|_| is_regression)
        .map(|column| (column, common_unit(&present(records, column), version)));
    let numbers = notations(records, numeric_features.chain(numeric_targets));
    let note = |column: &str| match numbers.get(column) {
        Some(notation) => notation.note(&present(records, column), column),
        None => note_categories(&present(records, column), column),
    };
    let inferred = targets(&mapping).filter(|_| is_regression || trainer.is_none());
    let notes =
        Vec::from_iter(inferred.chain(columns.0.iter().map(String::as_str)).filter_map(note));
    mapping.notes.extend(notes);
    let trainer = Some(if is_regression { Trainer::Regression } else { Trainer::Classification });
    Ok((!columns.0.is_empty()).then_some(Mapping {
        trainer,
        numbers,
        features: columns.0,
        ..mapping
    }))
}

/// The columns that a tabular model was made for.
pub struct ExpectedColumns<'a> {
    pub id_column: Option<&'a str>,
    pub features: Vec<ExpectedColumn<'a>>,
    pub targets: Vec<ExpectedColumn<'a>>,
}

pub struct ExpectedColumn<'a> {
    pub name: &'a str,
    pub is_numeric: bool,
    /// The currency or the unit that the column's numbers may carry.
    pub unit: Option<&'a str>,
}

/// Maps the columns of a model's schema, and refuses rows that lack one of them.
pub fn of_schema(
    records: &[&Record],
    schema: &ExpectedColumns,
    is_scored: bool,
) -> Result<Mapping, Message> {
    let all = Unassigned(columns_of(records));
    let targets = if is_scored { &schema.targets[..] } else { &[] };
    let needed = || schema.features.iter().chain(targets);
    if let Some(missing) = needed().find(|column| all.clone().take([column.name]).is_none()) {
        return Err(msg!(
            "data-no-such-column",
            column = excerpt(missing.name),
            columns = all.listed()
        ));
    }
    let numeric = needed()
        .filter(|column| column.is_numeric)
        .map(|column| (column.name, column.unit.map(str::to_owned)));
    let id = schema.id_column.and_then(|name| all.clone().take([name])).map(|id| ("id_column", id));
    let columns = id
        .into_iter()
        .chain(targets.iter().map(|target| ("target_column", target.name.to_owned())))
        .collect();
    let features = schema.features.iter().map(|column| column.name.to_owned()).collect();
    Ok(Mapping {
        task: Some(Task::Tabular),
        columns,
        features,
        numbers: notations(records, numeric),
        ..Mapping::default()
    })
}

/// Reads one row that a person or a script gives a trained model.
pub fn read_given(record: &Record, schema: &ExpectedColumns) -> Result<Fields, Message> {
    read(record, &of_schema(&[record], schema, false)?)
}

/// Detects the notation of each numeric column, given with its unit. Where a column's own numbers
/// do not show their decimal mark, those of the other columns decide.
fn notations<'a>(
    records: &[&Record],
    numeric: impl Iterator<Item = (&'a str, Option<String>)>,
) -> BTreeMap<String, Notation> {
    let mut notations = BTreeMap::from_iter(numeric.map(|(column, unit)| {
        (column.to_owned(), Notation::in_unit(&present(records, column), unit))
    }));
    let in_all = notations.values().map(|own| own.marks).fold(Marks::default(), Marks::and);
    notations.values_mut().for_each(|own| own.marks = own.marks.or(in_all));
    notations
}

pub fn read(record: &Record, mapping: &Mapping) -> Result<Fields, Message> {
    let typed = |column: &str| -> Result<(String, Value), Message> {
        let value = match (cell::find(record, column), mapping.numbers.get(column)) {
            (None, _) => Value::Null,
            (Some(value), Some(_)) if is_missing(value) => Value::Null,
            (Some(value), Some(notation)) => notation.read(value, column)?.into(),
            // `NA` and `None` may well be categories.
            (Some(value), None)
                if value.as_str().is_some_and(|text| ["", "?"].contains(&text.trim())) =>
            {
                Value::Null
            }
            (Some(value), None) => cell::class(value, column)?.into(),
        };
        Ok((column.to_owned(), value))
    };
    let targets = targets(mapping).map(typed).collect::<Result<Record, _>>()?;
    if let Some((column, _)) = targets.iter().find(|(_, value)| value.is_null()) {
        return Err(msg!("row-field-empty", field = column));
    }
    let class = |(column, value): (&String, &Value)| {
        value.as_str().map(|class| {
            if targets.len() > 1 { format!("{column}: {class}") } else { class.to_owned() }
        })
    };
    let mut fields =
        Fields { classes: targets.iter().filter_map(class).collect(), ..Fields::default() };
    let spelling = |column: &String| Ok(cell::optional_text(record, column)?.trim().to_owned());
    fields.spellings = targets.keys().map(spelling).collect::<Result<_, Message>>()?;
    if let Some(column) = mapping.column("id_column") {
        fields.values.insert("id".to_owned(), cell::optional_text(record, column)?.trim().into());
    }
    let features =
        mapping.features.iter().map(|column| typed(column)).collect::<Result<Record, _>>()?;
    fields
        .values
        .extend([("features".to_owned(), json!(features)), ("targets".to_owned(), json!(targets))]);
    Ok(fields)
}
