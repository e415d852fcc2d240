//! Turns a workbook's cell into text: its exact value, or what Excel shows for its number format.

use calamine::{Data, DataRef, Style};
use ssfmt::{DateSystem, FormatOptions, NumberFormat};

/// Excel allows no longer format code.
const MAX_CODE_CHARS: usize = 255;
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

/// The number format of each of a workbook's cell styles.
pub struct NumberFormats {
    by_style: Vec<Option<NumberFormat>>,
    options: FormatOptions,
}

impl NumberFormats {
    pub fn of(styles: &[Style], has_1904_epoch: bool) -> NumberFormats {
        let date_system = if has_1904_epoch { DateSystem::Date1904 } else { DateSystem::Date1900 };
        NumberFormats {
            by_style: styles.iter().map(|style| parse(style.number_format.as_ref()?)).collect(),
            options: FormatOptions { date_system, ..FormatOptions::default() },
        }
    }

    /// Returns what Excel shows, without the spaces that align it. Returns `None` where the cell
    /// has no format of its own, or one that hides it.
    pub fn shown(&self, value: &DataRef, style: usize) -> Option<String> {
        let number = match value {
            DataRef::Bool(flag) => return Some(flag.to_string().to_uppercase()),
            DataRef::DateTime(time) => time.as_f64(),
            other => quantity(other)?,
        };
        let shown = self.by_style.get(style)?.as_ref()?.try_format(number, &self.options).ok()?;
        Some(shown.trim().to_owned()).filter(|shown| !shown.is_empty())
    }
}

/// Returns `None` for a format that leaves a value as it is, or that looks different from one
/// computer to the next, as the built-in short dates 14 and 22 do.
fn parse(format: &calamine::NumberFormat) -> Option<NumberFormat> {
    let code = format.format_code.to_lowercase();
    let is_fixed = !["general", "@"].contains(&&*code)
        && !matches!(format.format_id, Some(14 | 22))
        && !SYSTEM_FORMATS.iter().any(|marker| code.starts_with(marker))
        && code.chars().count() <= MAX_CODE_CHARS;
    // The standard misprints built-in format 47, which Excel shows with a colon.
    let code = if code == "mmss.0" { "mm:ss.0" } else { &format.format_code };
    is_fixed.then(|| NumberFormat::parse(code).ok())?
}
