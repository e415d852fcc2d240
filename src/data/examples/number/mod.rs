//! Parses numbers as people write them. Whether `1,234` is over a thousand depends on the other
//! numbers of its column, and so does the unit in which it is.

mod unit;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::Value;

use super::cell;
use crate::data::formats::{EXACT_KEY, Record};
use crate::msg;
use crate::params::columns::narrow;
use crate::params::{ReaderVersion, plain};
use crate::util::i18n::{Message, excerpt};

const MISSING: &[&str] = &["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"];

/// How a column writes its numbers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notation {
    pub marks: Marks,
    /// The currency or the unit that a number may carry.
    pub unit: Option<String>,
}

/// The decimal marks that a column's unambiguous numbers use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Marks {
    point: bool,
    comma: bool,
}

pub fn is_missing(value: &Value) -> bool {
    value
        .as_str()
        .is_some_and(|text| MISSING.iter().any(|word| text.trim().eq_ignore_ascii_case(word)))
}

/// Parses a number whose decimal mark is `decimal`. Any other separator must stand between groups
/// of three digits.
fn parse(text: &str, decimal: char) -> Option<f64> {
    let text = narrow(text.trim()).replace('−', "-");
    let (text, scale) =
        text.strip_suffix('%').map_or((&*text, 1.0), |number| (number.trim_end(), 100.0));
    let (whole, fraction) = text.split_once(decimal).unwrap_or((text, ""));
    let groups = Vec::from_iter(whole.split(['.', ',', ' ', '\'', '’', '\u{a0}', '\u{202f}']));
    let leading = groups[0].trim_start_matches(['+', '-']);
    let is_grouped = (1..=3).contains(&leading.len())
        && !leading.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let point = if text.contains(decimal) { "." } else { "" };
    let number: f64 = format!("{}{point}{fraction}", groups.concat()).parse().ok()?;
    ((groups.len() == 1 || is_grouped) && number.is_finite()).then_some(number / scale)
}

/// Returns a column's values, without the missing ones.
pub fn present<'a>(records: &[&'a Record], column: &str) -> Vec<&'a Value> {
    let values = records.iter().filter_map(|record| cell::find(record, column));
    values.filter(|value| !is_missing(value)).collect()
}

/// Returns the number of a cell that holds one as a number, and not as text.
fn exact(value: &Value) -> Option<f64> {
    value.get(EXACT_KEY).unwrap_or(value).as_f64()
}

fn is_plain_number(text: &str) -> bool {
    parse(text, '.').or(parse(text, ',')).is_some()
}

/// Returns the currency or the unit of a number that is written with one.
pub fn unit_of(value: &Value) -> Option<String> {
    let may_have_unit = |text: &&str| {
        text.contains(char::is_numeric) && text.contains(|c: char| !"0123456789.,- ".contains(c))
    };
    let text = value.as_str().filter(may_have_unit).filter(|text| !is_plain_number(text))?;
    let quantity = unit::split(text)?;
    is_plain_number(&quantity.number).then_some(quantity.unit)
}

/// Returns the most frequent unit, if it is a currency or nine in ten of the values have it. Beside
/// `800`, the `k` of `1.2k` is not the column's unit.
pub fn common_unit(values: &[&Value], version: ReaderVersion) -> Option<String> {
    if version == ReaderVersion::V1 {
        return None;
    }
    let mut counts = BTreeMap::<String, usize>::new();
    values
        .iter()
        .copied()
        .filter_map(unit_of)
        .for_each(|unit| *counts.entry(unit).or_default() += 1);
    let (unit, count) = counts.into_iter().max_by_key(|(_, count)| *count)?;
    (unit::is_currency(&unit) || 10 * count >= 9 * values.len()).then_some(unit)
}

impl Marks {
    pub fn and(self, other: Marks) -> Marks {
        Marks { point: self.point || other.point, comma: self.comma || other.comma }
    }

    /// Returns these marks, or `others` where the column's own numbers do not tell.
    pub fn or(self, others: Marks) -> Marks {
        if self == Marks::default() { others } else { self }
    }
}

impl Notation {
    /// Detects the unit and the decimal marks of a column's values.
    pub fn detect(values: &[&Value], version: ReaderVersion) -> Notation {
        Notation::in_unit(values, common_unit(values, version))
    }

    /// Detects the decimal marks of values whose unit is known.
    pub fn in_unit(values: &[&Value], unit: Option<String>) -> Notation {
        let notation = Notation { unit, marks: Marks::default() };
        let marks_of = |value: &&Value| {
            let text = notation.bare(value);
            let [point, comma] = ['.', ','].map(|mark| parse(&text, mark).is_some());
            Marks { point: point && !comma, comma: comma && !point }
        };
        Notation {
            marks: values.iter().map(marks_of).fold(Marks::default(), Marks::and),
            ..notation
        }
    }

    pub fn is_money(&self) -> bool {
        self.unit.as_deref().is_some_and(unit::is_currency)
    }

    /// Returns a cell's text without the column's unit.
    fn bare<'a>(&self, value: &'a Value) -> Cow<'a, str> {
        let text = value.as_str().unwrap_or_default();
        let own = |own: &String| unit::split(text).filter(|quantity| quantity.unit == *own);
        self.unit.as_ref().and_then(own).map_or(text.into(), |quantity| quantity.number.into())
    }

    pub fn is_number(&self, value: &Value) -> bool {
        exact(value).is_some() || is_plain_number(&self.bare(value))
    }

    pub fn read(&self, value: &Value, field: &str) -> Result<f64, Message> {
        let text = self.bare(value);
        match (exact(value).or(parse(&text, '.')), parse(&text, ',')) {
            (None, None) => {
                let written = excerpt(&plain(value));
                Err(match (&self.unit, unit_of(value)) {
                    (Some(unit), Some(_)) => {
                        msg!("row-other-unit", field = field, value = written, unit = unit)
                    }
                    _ => msg!("row-not-number", field = field, value = written),
                })
            }
            (Some(only), None) | (None, Some(only)) => Ok(only),
            (Some(with_point), Some(with_comma)) => match (self.marks.point, self.marks.comma) {
                _ if with_point == with_comma => Ok(with_point),
                (false, true) => Ok(with_comma),
                (true, false) => Ok(with_point),
                // An amount of money seldom has three decimals, so a lone mark separates thousands.
                (false, false) if self.is_money() => {
                    let has_point = self.unit.as_deref().is_some_and(unit::has_decimal_point);
                    Ok(if has_point || text.contains(',') { with_point } else { with_comma })
                }
                (false, false) if !text.contains(',') => Ok(with_point),
                _ => Err(msg!(
                    "row-number-ambiguous",
                    field = field,
                    value = &*text,
                    one = with_point.to_string(),
                    other = with_comma.to_string()
                )),
            },
        }
    }

    /// Returns a warning that shows how a column with a unit is read.
    pub fn note(&self, values: &[&Value], column: &str) -> Option<Message> {
        let unit = self.unit.as_ref()?;
        let mut with_unit = values.iter().filter(|value| unit_of(value).as_ref() == Some(unit));
        let (value, number) =
            with_unit.find_map(|value| Some((value, self.read(value, column).ok()?)))?;
        Some(msg!(
            "data-unit",
            column = excerpt(column),
            unit = unit,
            value = excerpt(plain(value).trim()),
            number = number.to_string()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(column: &[&str]) -> Result<f64, String> {
        let values = Vec::from_iter(column.iter().map(|&text| Value::from(text)));
        let notation = Notation::detect(&Vec::from_iter(&values), ReaderVersion::default());
        notation.read(&values[0], "x").map_err(|message| message.key)
    }

    #[test]
    fn neighbours_settle_what_one_number_cannot() {
        for (column, expected) in [
            (&["3,5"][..], 3.5),
            (&["0,123"], 0.123),
            (&["-1.234,5"], -1234.5),
            (&["1,234,567"], 1_234_567.0),
            (&["1 234,5"], 1234.5),
            (&["1,5E-03"], 0.0015),
            (&["12.5%"], 0.125),
            (&["－１２．５"], -12.5),
            (&["1.234"], 1.234),
            (&["1.234", "2,5"], 1234.0),
            (&["1,234", "2,5"], 1.234),
            (&["1,234", "2.5"], 1234.0),
        ] {
            assert_eq!(read(column), Ok(expected), "{column:?}");
        }
        for column in [&["1,234", "7"][..], &["1.234", "2,5", "2.5"]] {
            assert_eq!(read(column).unwrap_err(), "row-number-ambiguous");
        }
        for text in ["1,2,3", "inf", "1.2.2020", "", "12 34"] {
            assert_eq!(read(&[text]).unwrap_err(), "row-not-number", "{text}");
        }
    }
}
