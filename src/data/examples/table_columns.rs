//! Maps and reads the columns of tabular data. Every column but the id and the targets is a numeric
//! or categorical feature.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::mapping::{Mapping, Unassigned, column_names, columns_of};
use super::number::{DecimalMarks, is_missing, is_number};
use super::{Fields, cell};
use crate::data::formats::Record;
use crate::msg;
use crate::params::columns::fold;
use crate::params::{Task, Trainer, task_columns};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::{Message, excerpt};

/// A target with more whole numbers than this is a quantity.
const MAX_NUMBERED_CLASSES: usize = 20;

fn present<'a>(records: &[&'a Record], column: &str) -> Vec<&'a Value> {
    records
        .iter()
        .filter_map(|record| cell::find(record, column))
        .filter(|value| !is_missing(value))
        .collect()
}

/// Whether a column is numeric. A few texts are tolerated, so that a typo is reported by its line
/// and does not make the column categorical. A text that recurs among a few values, as `3+` does,
/// is no typo.
fn is_mostly_numbers(values: &[&Value]) -> bool {
    let distinct =
        |values: &[&Value]| BTreeSet::from_iter(values.iter().map(|value| value.to_string())).len();
    let texts = Vec::from_iter(values.iter().copied().filter(|value| !is_number(value)));
    let is_category = distinct(&texts) < texts.len() && distinct(values) <= MAX_NUMBERED_CLASSES;
    !values.is_empty() && 10 * texts.len() <= values.len() && !is_category
}

pub fn is_quantity(records: &[&Record], column: &str) -> bool {
    let values = present(records, column);
    let classes = BTreeSet::from_iter(values.iter().flat_map(|value| cell::class(value, column)));
    is_mostly_numbers(&values)
        && (classes.len() > MAX_NUMBERED_CLASSES
            || classes.iter().any(|class| class.parse::<i64>().is_err()))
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
    let is_regression = trainer.map_or_else(
        || targets(&mapping).all(|column| is_quantity(records, column)),
        |given| given == Trainer::Regression,
    );
    let numeric_features =
        columns.0.iter().filter(|column| is_mostly_numbers(&present(records, column)));
    let numeric = Vec::from_iter(
        numeric_features.map(String::as_str).chain(targets(&mapping).filter(|_| is_regression)),
    );
    let numbers = marks(records, numeric);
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
    let numeric =
        Vec::from_iter(needed().filter(|column| column.is_numeric).map(|column| column.name));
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
        numbers: marks(records, numeric),
        ..Mapping::default()
    })
}

/// Reads one row that a person or a script gives a trained model.
pub fn read_given(record: &Record, schema: &ExpectedColumns) -> Result<Fields, Message> {
    read(record, &of_schema(&[record], schema, false)?)
}

fn marks(records: &[&Record], numeric: Vec<&str>) -> BTreeMap<String, DecimalMarks> {
    let in_all = DecimalMarks::among(numeric.iter().flat_map(|column| present(records, column)));
    numeric
        .into_iter()
        .map(|column| (column.to_owned(), DecimalMarks::of(records, column, in_all)))
        .collect()
}

pub fn read(record: &Record, mapping: &Mapping) -> Result<Fields, Message> {
    let typed = |column: &str| -> Result<(String, Value), Message> {
        let value = match (cell::find(record, column), mapping.numbers.get(column)) {
            (None, _) => Value::Null,
            (Some(value), Some(_)) if is_missing(value) => Value::Null,
            (Some(value), Some(marks)) => marks.read(value, column)?.into(),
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
