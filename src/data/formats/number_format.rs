//! Turns a workbook's cell into text: its exact value, or what Excel shows for its number format.

use calamine::{Data, DataRef, Style};
use ssfmt::{DateSystem, FormatOptions, NumberFormat};

use super::Notes;
use super::file::NoteOnce;
use crate::msg;
use crate::util::i18n::excerpt;

/// Excel allows no longer format code.
const MAX_CODE_CHARS: usize = 255;
/// `ssfmt` holds a whole number in 64 bits, which a percentage of this still fits.
const MAX_FORMATTED: f64 = 1e17;
/// The codes that stand for the long date and the time of the reader's own computer.
const SYSTEM_FORMATS: [&str; 4] = ["[$-f800]", "[$-f400]", "[$-x-sysdate]", "[$-x-systime]"];

/// Returns a cell's value whatever its format, with a date in ISO 8601.
pub fn exact(value: &DataRef) -> String {
    match value.clone().into() {
        Data::String(text) => text.replace("\r\n", "\n"),
        Data::Float(number) => rounded(number).to_string(),
        Data::DateTime(time) if time.is_datetime() => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            let date = format!("{year:04}-{month:02}-{day:02}");
            let clock = format!("{hour:02}:{minute:02}:{second:02}");
            match time.as_f64() {
                ..1.0 => clock,
                days if days.fract() == 0.0 => date,
                _ => format!("{date} {clock}"),
            }
        }
        other => other.to_string(),
    }
}

/// Returns the number in a cell, unless the cell is a date or a time of day.
pub fn quantity(value: &DataRef) -> Option<f64> {
    match value {
        DataRef::Int(number) => Some(*number as f64),
        DataRef::Float(number) => Some(rounded(*number)),
        DataRef::DateTime(duration) if duration.is_duration() => Some(duration.as_f64()),
        _ => None,
    }
}

/// Excel keeps fifteen digits, so a formula's 0.30000000000000004 is 0.3.
fn rounded(number: f64) -> f64 {
    format!("{number:.14e}").parse().unwrap_or(number)
}

/// What a number format does to a cell.
enum Format {
    /// The format leaves a value as it is, or it looks different from one computer to the next, as
    /// the built-in short dates 14 and 22 do.
    Exact,
    Fixed(NumberFormat),
    /// The format with this code is one that `ssfmt` would show otherwise than Excel.
    Unsupported(String),
}

/// The number format of each of a workbook's cell styles.
pub struct NumberFormats {
    by_style: Vec<Format>,
    options: FormatOptions,
    unsupported: NoteOnce,
}

impl NumberFormats {
    pub fn of(styles: &[Style], has_1904_epoch: bool, notes: &Notes) -> NumberFormats {
        let date_system = if has_1904_epoch { DateSystem::Date1904 } else { DateSystem::Date1900 };
        let format = |style: &Style| style.number_format.as_ref().map_or(Format::Exact, parse);
        NumberFormats {
            by_style: styles.iter().map(format).collect(),
            options: FormatOptions { date_system, ..FormatOptions::default() },
            unsupported: notes.once(),
        }
    }

    /// Returns what Excel shows, without the spaces that align it. Returns `None` where the cell
    /// has no format of its own, or one that hides it.
    pub fn shown(&mut self, value: &DataRef, style: usize) -> Option<String> {
        let number = match value {
            DataRef::Bool(flag) => return Some(flag.to_string().to_uppercase()),
            DataRef::DateTime(time) => time.as_f64(),
            other => quantity(other).filter(|number| number.abs() < MAX_FORMATTED)?,
        };
        let format = match self.by_style.get(style)? {
            Format::Exact => return None,
            Format::Fixed(format) => format,
            Format::Unsupported(code) => {
                let note =
                    || msg!("data-number-format", code = excerpt(code), value = exact(value));
                self.unsupported.check(|| Some(note()));
                return None;
            }
        };
        // Excel rounds the decimal 1.005 up, although the nearest binary number is below it.
        let nudge = if number.fract() == 0.0 { 1.0 } else { 1.0 + 2.0 * f64::EPSILON };
        let shown = format.try_format(number * nudge, &self.options).ok()?;
        Some(shown.trim().to_owned()).filter(|shown| !shown.is_empty())
    }
}

fn parse(format: &calamine::NumberFormat) -> Format {
    let written = &format.format_code;
    let code = written.to_lowercase();
    if ["general", "@"].contains(&&*code)
        || matches!(format.format_id, Some(14 | 22))
        || SYSTEM_FORMATS.iter().any(|marker| code.starts_with(marker))
    {
        return Format::Exact;
    }
    // The standard misprints built-in format 47, which Excel shows with a colon.
    let corrected = if code == "mmss.0" { "mm:ss.0" } else { written };
    let is_supported = code.chars().count() <= MAX_CODE_CHARS && !needs_other_language(&code);
    let parsed = is_supported.then(|| NumberFormat::parse(corrected).ok()).flatten();
    parsed.map_or_else(|| Format::Unsupported(written.clone()), Format::Fixed)
}

/// Whether a format shows names of days or months, or numerals, that are not English.
fn needs_other_language(code: &str) -> bool {
    let locale = code.split_once("[$-").and_then(|(_, rest)| rest.split(']').next());
    // Windows's numbers for the English locales end in 09.
    let is_other = locale.is_some_and(|id| !id.ends_with("09") && !id.starts_with("en"));
    let has = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
    has(&["[dbnum", "aaa", "上午/下午"]) || (is_other && has(&["mmm", "ddd", "am/pm"]))
}
