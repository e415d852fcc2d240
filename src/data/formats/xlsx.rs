//! Streams the first sheet of an Excel workbook that holds a table. Cells read as they would if
//! that sheet were saved as CSV.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;

use calamine::{Data, DataRef, Dimensions, Reader, SheetType, SheetVisible, Xlsx, XlsxError};

use super::decoder_thread::{self, damaged};
use super::table::{self, Cells, HEADER_WITHIN};
use super::{Record, Rows, check_row_size};
use crate::io::archive::{Entry, Zipped};
use crate::io::text;
use crate::msg;
use crate::params::task_columns::is_known_column;
use crate::util::i18n::{Message, excerpt, list};

/// The most columns that an Excel sheet can have.
const MAX_COLUMNS: usize = 16_384;

enum Item {
    /// The names of the non-empty sheets, beginning with the one that is read. This item comes
    /// before the rows.
    Sheets(Vec<String>),
    Row(Cells),
}

pub fn records(entry: &Entry, notes: &mut Vec<Message>) -> Result<Rows<Record>, Message> {
    let file = entry.seekable()?;
    let name = entry.name.clone();
    Zipped::verify(file.try_clone().map_err(text::read_failed)?, &name)?;
    let mut items = decoder_thread::items(&entry.name, move |send| {
        decode(file, send).map_err(|error| damaged(&name, error))
    })?;
    if let Some(Item::Sheets(sheets)) = items.next().transpose()?
        && let [first, others @ ..] = &sheets[..]
        && !others.is_empty()
    {
        notes.push(msg!("data-other-sheets", sheet = first, others = excerpt(&list(others))));
    }
    let mut rows = items.filter_map(|item| match item {
        Ok(Item::Row(row)) => {
            Some(check_row_size(row.cells.iter().map(Vec::len).sum(), row.line).map(|()| row))
        }
        other => other.err().map(Err),
    });
    let top = rows.by_ref().take(HEADER_WITHIN).collect::<Result<Vec<_>, _>>()?;
    let titles =
        top.iter().position(|row| !row.is_title()).filter(|&at| top[at].filled().count() > 1);
    let titles = table::named_header(&top).or(titles).unwrap_or(0);
    table::records(top.into_iter().skip(titles).map(Ok).chain(rows))
}

fn decode(file: File, send: &dyn Fn(Item) -> bool) -> Result<(), XlsxError> {
    let mut book = Xlsx::new(BufReader::new(file))?;
    let mut sheets = Vec::new();
    for sheet in book.sheets_metadata().to_vec() {
        if sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible {
            let mut cells = book.worksheet_cells_reader(&sheet.name)?;
            let filled = std::iter::from_fn(|| cells.next_cell().transpose())
                .filter(|cell| !matches!(cell, Ok(cell) if *cell.get_value() == DataRef::Empty));
            let top = filled.take(HEADER_WITHIN + 1).collect::<Result<Vec<_>, _>>()?;
            let is_cover = top.len() <= HEADER_WITHIN
                && top.windows(2).all(|pair| pair[0].get_position().0 != pair[1].get_position().0)
                && top.iter().all(|cell| !is_known_column(&shown(cell.get_value().clone().into())));
            sheets.extend((!top.is_empty()).then_some((is_cover, sheet.name)));
        }
    }
    sheets.sort_by_key(|(is_cover, _)| *is_cover);
    let sheets = Vec::from_iter(sheets.into_iter().map(|(_, name)| name));
    let Some(first) = sheets.first().cloned() else { return Ok(()) };
    send(Item::Sheets(sheets));

    let mut merged = Merged::new(book.merge_cells_by_sheet_name(&first)?);
    let mut cells = book.worksheet_cells_reader(&first)?;
    let mut row = Cells { line: 0, cells: Vec::new() };
    loop {
        let cell = cells.next_cell()?;
        let line = cell.as_ref().map(|cell| u64::from(cell.get_position().0) + 1);
        if line != Some(row.line) {
            let finished =
                std::mem::replace(&mut row, Cells { line: line.unwrap_or(0), cells: Vec::new() });
            if finished.filled().next().is_some() && !send(Item::Row(merged.fill(finished))) {
                return Ok(());
            }
        }
        let Some(cell) = cell else { return Ok(()) };
        let column = (cell.get_position().1 as usize).min(MAX_COLUMNS);
        row.cells.resize(row.cells.len().max(column + 1), Vec::new());
        row.cells[column] = shown(cell.get_value().clone().into()).into_bytes();
    }
}

/// Cells that are merged down several rows. Only the top one holds the value, which belongs to them
/// all.
struct Merged {
    /// Maps the top line and the column of each region that is not yet reached to its last line.
    waiting: HashMap<(u64, usize), u64>,
    /// Maps the column of each region that has been entered to its last line and its value.
    open: HashMap<usize, (u64, Vec<u8>)>,
}

impl Merged {
    fn new(regions: Vec<Dimensions>) -> Merged {
        let tall = regions.into_iter().filter(|region| region.end.0 > region.start.0);
        let lines = |Dimensions { start, end }| {
            ((u64::from(start.0) + 1, start.1 as usize), u64::from(end.0) + 1)
        };
        Merged { waiting: tall.map(lines).collect(), open: HashMap::new() }
    }

    fn fill(&mut self, mut row: Cells) -> Cells {
        self.open.retain(|_, (last, _)| *last >= row.line);
        for (&column, (_, value)) in &self.open {
            row.cells.resize(row.cells.len().max(column + 1), Vec::new());
            row.cells[column].clone_from(value);
        }
        for (column, value) in row.cells.iter().enumerate() {
            self.open.extend(
                self.waiting
                    .remove(&(row.line, column))
                    .map(|last| (column, (last, value.clone()))),
            );
        }
        row
    }
}

fn shown(value: Data) -> String {
    match value {
        Data::String(text) => text.replace("\r\n", "\n"),
        // Excel shows fifteen digits, so a formula's 0.30000000000000004 is 0.3.
        Data::Float(number) => format!("{number:.14e}").parse().unwrap_or(number).to_string(),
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
