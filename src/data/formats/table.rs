//! Turns rows of cells under a header into records, for CSV and for workbooks.

use serde_json::Value;

use super::{Record, Row, Rows, at_line};
use crate::msg;
use crate::params::columns::fold;
use crate::params::task_columns::is_known_column;
use crate::util::i18n::Message;

/// The header is looked for in this many rows.
pub const HEADER_WITHIN: usize = 6;
/// For a task that reads both texts and numbers, a workbook's formatted number is an object. This
/// key holds the text that Excel shows.
pub const SHOWN_KEY: &str = "shown_in_excel";

pub struct Cells {
    pub line: u64,
    pub cells: Vec<Vec<u8>>,
}

impl Cells {
    pub fn filled(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.cells.iter().filter(|cell| !cell.trim_ascii().is_empty())
    }

    pub fn is_title(&self) -> bool {
        let filled = Vec::from_iter(self.filled());
        matches!(filled[..], [only] if !is_known_column(&String::from_utf8_lossy(only)))
    }
}

/// Finds the first row with a known column name. It is the header if it has two such names and the
/// rows above it are of another width.
pub fn named_header(rows: &[Cells]) -> Option<usize> {
    let known = |row: &Cells| {
        row.filled().filter(|cell| is_known_column(&String::from_utf8_lossy(cell))).count()
    };
    let at = rows
        .iter()
        .take(HEADER_WITHIN)
        .position(|row| known(row) > 0)
        .filter(|&at| known(&rows[at]) > 1)?;
    rows[..at].iter().all(|title| title.filled().count() != rows[at].filled().count()).then_some(at)
}

/// Streams records, taking the first of `rows` as the header.
pub fn records(
    mut rows: impl Iterator<Item = Result<Cells, Message>> + 'static,
) -> Result<Rows<Record>, Message> {
    let Some(header) = rows.next().transpose()? else { return Ok(Box::new(std::iter::empty())) };
    let names = column_names(&header)?;
    // In `a, b, c` the spaces are layout.
    let is_spaced =
        header.cells.len() > 1 && header.cells[1..].iter().all(|name| name.starts_with(b" "));
    Ok(Box::new(
        rows.map(move |row| {
            row.map(|row| Row::new(row.line, record(&names, row.cells, is_spaced)))
        }),
    ))
}

fn column_names(header: &Cells) -> Result<Vec<String>, Message> {
    let names: Vec<String> =
        header.cells.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
    let mut seen = std::collections::HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(fold(name))) {
        Some(name) => Err(at_line(header.line, msg!("data-column-twice", column = name))),
        None => Ok(names),
    }
}

fn record(names: &[String], cells: Vec<Vec<u8>>, is_spaced: bool) -> Result<Record, Message> {
    let has_no_column = |at: usize| {
        names.get(at).is_none_or(String::is_empty) && !cells[at].trim_ascii().is_empty()
    };
    // pandas leaves its index, the first column, without a name.
    if (1..cells.len()).any(has_no_column) {
        let expected = names.iter().filter(|name| !name.is_empty()).count();
        return Err(msg!("row-too-many-cells", expected = expected));
    }
    let read = |(name, cell): (&String, Vec<u8>)| {
        let text = String::from_utf8(cell).map_err(|_| msg!("row-not-utf8"))?;
        Ok((
            name.clone(),
            if is_spaced { text.trim_start_matches(' ').into() } else { Value::from(text) },
        ))
    };
    names.iter().zip(cells).filter(|(name, _)| !name.is_empty()).map(read).collect()
}
