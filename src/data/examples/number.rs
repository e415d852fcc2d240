//! Parses numbers as people write them. Whether `1,234` is over a thousand depends on the other
//! numbers of its column.

use serde_json::Value;

use super::cell;
use crate::data::formats::Record;
use crate::msg;
use crate::params::columns::narrow;
use crate::params::plain;
use crate::util::i18n::{Message, excerpt};

const MISSING: &[&str] = &["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"];

/// The decimal marks that a column's unambiguous numbers use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DecimalMarks {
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

pub fn is_number(value: &Value) -> bool {
    value.is_number()
        || value.as_str().is_some_and(|text| parse(text, '.').or(parse(text, ',')).is_some())
}

impl DecimalMarks {
    /// Returns one column's marks, or those of all columns where its own numbers do not tell.
    pub fn of(records: &[&Record], column: &str, all_columns: DecimalMarks) -> DecimalMarks {
        let own =
            DecimalMarks::among(records.iter().filter_map(|record| cell::find(record, column)));
        if own == DecimalMarks::default() { all_columns } else { own }
    }

    pub fn among<'a>(values: impl Iterator<Item = &'a Value>) -> DecimalMarks {
        values.filter_map(Value::as_str).fold(DecimalMarks::default(), |seen, text| {
            let [point, comma] = ['.', ','].map(|mark| parse(text, mark).is_some());
            DecimalMarks {
                point: seen.point || (point && !comma),
                comma: seen.comma || (comma && !point),
            }
        })
    }

    pub fn read(self, value: &Value, field: &str) -> Result<f64, Message> {
        let text = value.as_str().unwrap_or_default();
        match (value.as_f64().or(parse(text, '.')), parse(text, ',')) {
            (None, None) => {
                Err(msg!("row-not-number", field = field, value = excerpt(&plain(value))))
            }
            (Some(only), None) | (None, Some(only)) => Ok(only),
            (Some(with_point), Some(with_comma)) => match (self.point, self.comma) {
                _ if with_point == with_comma => Ok(with_point),
                (false, true) => Ok(with_comma),
                (true, false) => Ok(with_point),
                (false, false) if !text.contains(',') => Ok(with_point),
                _ => Err(msg!(
                    "row-number-ambiguous",
                    field = field,
                    value = text,
                    one = with_point.to_string(),
                    other = with_comma.to_string()
                )),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(column: &[&str]) -> Result<f64, String> {
        let values = Vec::from_iter(column.iter().map(|&text| Value::from(text)));
        DecimalMarks::among(values.iter()).read(&values[0], "x").map_err(|message| message.key)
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
