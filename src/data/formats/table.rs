//! Turns rows of cells under a header into records, for CSV and for workbooks.

use serde_json::{Value, json};

use super::{Notes, Record, Row, Rows, at_line};
use crate::msg;
use crate::params::columns::fold;
use crate::params::task_columns::is_known_column;
use crate::util::i18n::{Message, excerpt, list};

/// The header is looked for in this many rows.
pub const HEADER_WITHIN: usize = 6;
/// For a task that reads both texts and numbers, a workbook's formatted number is an object. This
/// key holds the text that Excel shows.
pub const SHOWN_KEY: &str = "shown_in_excel";
/// This key of the same object holds the exact number.
pub const EXACT_KEY: &str = "exact_in_excel";

#[derive(Clone, Default)]
pub struct Cell {
    pub text: Vec<u8>,
    /// The exact number, where the text is its formatted form and the task may need either.
    pub number: Option<f64>,
}

#[derive(Default)]
pub struct Cells {
    pub line: u64,
    pub cells: Vec<Cell>,
}

impl Cells {
    pub fn filled(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.cells.iter().map(|cell| &cell.text).filter(|text| !text.trim_ascii().is_empty())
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

/// Streams records. The first `titles` of `rows` are left out, and the next is the header.
pub fn records(
    mut rows: impl Iterator<Item = Result<Cells, Message>> + 'static,
    titles: usize,
    notes: &Notes,
) -> Result<Rows<Record>, Message> {
    let titles = rows.by_ref().take(titles).collect::<Result<Vec<_>, _>>()?;
    let Some(header) = rows.next().transpose()? else { return Ok(Box::new(std::iter::empty())) };
    if !titles.is_empty() {
        let texts = titles.iter().flat_map(Cells::filled).map(|text| String::from_utf8_lossy(text));
        notes.add(msg!("data-above-header", line = header.line, text = excerpt(&list(texts))));
    }
    let names = column_names(&header)?;
    // In `a, b, c` the spaces are layout.
    let is_spaced =
        names.len() > 1 && header.cells[1..].iter().all(|name| name.text.starts_with(b" "));
    let mut index_note = notes.once();
    Ok(Box::new(rows.map(move |row| {
        let Cells { line, cells } = row?;
        // pandas leaves its index, the first column, without a name. Row numbers are no loss.
        index_note.check(|| {
            let index = cells.first().filter(|_| names[0].is_empty())?.text.trim_ascii();
            let value = || excerpt(&String::from_utf8_lossy(index));
            (!index.iter().all(u8::is_ascii_digit))
                .then(|| at_line(line, msg!("data-unnamed-column", value = value())))
        });
        Ok(Row::new(line, record(&names, cells, is_spaced)))
    })))
}

fn column_names(header: &Cells) -> Result<Vec<String>, Message> {
    let name = |cell: &Cell| String::from_utf8_lossy(&cell.text).trim().to_owned();
    let names = Vec::from_iter(header.cells.iter().map(name));
    let mut seen = std::collections::HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(fold(name))) {
        Some(name) => Err(at_line(header.line, msg!("data-column-twice", column = name))),
        None => Ok(names),
    }
}

fn record(names: &[String], cells: Vec<Cell>, is_spaced: bool) -> Result<Record, Message> {
    let has_no_column = |at: usize| {
        names.get(at).is_none_or(String::is_empty) && !cells[at].text.trim_ascii().is_empty()
    };
    if (1..cells.len()).any(has_no_column) {
        let expected = names.iter().filter(|name| !name.is_empty()).count();
        return Err(msg!("row-too-many-cells", expected = expected));
    }
    let read = |(name, cell): (&String, Cell)| {
        let text = String::from_utf8(cell.text).map_err(|_| msg!("row-not-utf8"))?;
        let value = match cell.number {
            Some(number) => json!({SHOWN_KEY: text, EXACT_KEY: number}),
            None if is_spaced => text.trim_start_matches(' ').into(),
            None => Value::from(text),
        };
        Ok((name.clone(), value))
    };
    names.iter().zip(cells).filter(|(name, _)| !name.is_empty()).map(read).collect()
}
