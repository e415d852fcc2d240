//! Streams the first sheet of an Excel workbook that holds a table.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;

use calamine::{DataRef, Dimensions, Reader, SheetType, SheetVisible, Xlsx, XlsxError};

use super::budget::{BYTES_PER_VALUE, Budget};
use super::decoder_thread::{self, damaged};
use super::number_format::{self, NumberFormats};
use super::table::{self, Cell, Cells, HEADER_WITHIN};
use super::{DataFile, Record, Rows};
use crate::io::archive::Zipped;
use crate::io::text;
use crate::msg;
use crate::params::columns::Kind;
use crate::params::task_columns::{is_known_column, layouts};
use crate::params::{ReaderVersion, RowKind, Task};
use crate::util::i18n::{Message, excerpt, list};

/// The most columns that an Excel sheet can have.
const MAX_COLUMNS: usize = 16_384;

type Workbook = Xlsx<BufReader<File>>;

/// Says what a task gets for a formatted number, such as 0.154 shown as `15%`.
#[derive(Clone, Copy, PartialEq)]
enum Numbers {
    Exact,
    Shown,
    /// The task reads some columns as texts and others as numbers.
    Both,
}

impl Numbers {
    fn wanted_by(task: Task, version: ReaderVersion) -> Numbers {
        let mut kinds = layouts(task).flat_map(|layout| layout.slots).map(|slot| slot.kind);
        if task.spec().rows == RowKind::TableRows || version == ReaderVersion::V1 {
            Numbers::Exact
        } else if kinds.any(|kind| kind == Kind::Number) {
            Numbers::Both
        } else {
            Numbers::Shown
        }
    }
}

pub fn records(file: &DataFile, task: Task) -> Result<Rows<Record>, Message> {
    let name = &file.entry.name;
    let bytes = file.entry.seekable()?;
    Zipped::verify(bytes.try_clone().map_err(text::read_failed)?, name)?;
    let (own, numbers) = (file.clone(), Numbers::wanted_by(task, file.version));
    let mut rows = decoder_thread::items(name, move |send| decode(bytes, &own, numbers, send))?;
    let top = rows.by_ref().take(HEADER_WITHIN).collect::<Result<Vec<_>, _>>()?;
    let titles =
        top.iter().position(|row| !row.is_title()).filter(|&at| top[at].filled().count() > 1);
    let titles = table::named_header(&top).or(titles).unwrap_or(0);
    table::records(top.into_iter().map(Ok).chain(rows), titles, &file.notes)
}

/// Returns the names of the sheets that are not empty: first those that hold a table, then the
/// covers, then the hidden ones. The list is empty if all are hidden.
fn sheets(book: &mut Workbook) -> Result<Vec<String>, XlsxError> {
    let mut sheets = Vec::new();
    for sheet in book.sheets_metadata().to_vec() {
        if sheet.typ != SheetType::WorkSheet {
            continue;
        }
        if sheet.visible != SheetVisible::Visible {
            sheets.push((true, true, sheet.name));
            continue;
        }
        let mut cells = book.worksheet_cells_reader(&sheet.name)?;
        let filled = std::iter::from_fn(|| cells.next_cell().transpose())
            .filter(|cell| !matches!(cell, Ok(cell) if *cell.get_value() == DataRef::Empty));
        let top = filled.take(HEADER_WITHIN + 1).collect::<Result<Vec<_>, _>>()?;
        let is_cover = top.len() <= HEADER_WITHIN
            && top.windows(2).all(|pair| pair[0].get_position().0 != pair[1].get_position().0)
            && top.iter().all(|cell| !is_known_column(&number_format::exact(cell.get_value())));
        sheets.extend((!top.is_empty()).then_some((false, is_cover, sheet.name)));
    }
    sheets.sort_by_key(|(is_hidden, is_cover, _)| (*is_hidden, *is_cover));
    let has_visible = sheets.first().is_some_and(|(is_hidden, ..)| !is_hidden);
    Ok(sheets.into_iter().filter(|_| has_visible).map(|(.., name)| name).collect())
}

fn decode(
    bytes: File,
    file: &DataFile,
    numbers: Numbers,
    send: &dyn Fn(Cells) -> bool,
) -> Result<(), Message> {
    let damaged = |error: XlsxError| damaged(&file.entry.name, error);
    let mut budget = Budget::of(&bytes, &file.entry.name)?;
    let mut book = Xlsx::new(BufReader::new(bytes)).map_err(damaged)?;
    let sheets = sheets(&mut book).map_err(damaged)?;
    let Some((sheet, others)) = sheets.split_first() else { return Ok(()) };
    if !others.is_empty() {
        file.notes.add(msg!("data-other-sheets", sheet = sheet, others = excerpt(&list(others))));
    }

    let has_1904_epoch = book.has_1904_epoch();
    let mut merged = Merged::new(book.merge_cells_by_sheet_name(sheet).map_err(damaged)?);
    let mut cells = book.worksheet_cells_reader(sheet).map_err(damaged)?;
    let mut formats = NumberFormats::of(cells.styles(), has_1904_epoch, &file.notes);
    let mut row = Cells::default();
    loop {
        let cell = cells.next_cell_with_style_id().map_err(damaged)?;
        let line = cell.as_ref().map_or(0, |(cell, _)| u64::from(cell.get_position().0) + 1);
        if line != row.line {
            let finished = std::mem::replace(&mut row, Cells { line, cells: Vec::new() });
            if finished.filled().next().is_some() && !send(merged.fill(finished, &mut budget)?) {
                return Ok(());
            }
            budget.start_row(line)?;
        }
        let Some((cell, style)) = cell else { return Ok(()) };
        let value = cell.get_value();
        let shown = (numbers != Numbers::Exact).then(|| formats.shown(value, style)).flatten();
        let number =
            (numbers == Numbers::Both && shown.is_some()).then(|| number_format::quantity(value));
        let text = shown.unwrap_or_else(|| number_format::exact(value)).into_bytes();
        let column = (cell.get_position().1 as usize).min(MAX_COLUMNS);
        put(&mut row, column, Cell { text, number: number.flatten() }, &mut budget)?;
    }
}

fn put(row: &mut Cells, column: usize, cell: Cell, budget: &mut Budget) -> Result<(), Message> {
    budget.add(cell.text.len() + BYTES_PER_VALUE)?;
    row.cells.resize(row.cells.len().max(column + 1), Cell::default());
    row.cells[column] = cell;
    Ok(())
}

/// Cells that are merged down several rows. Only the top one holds the value, which belongs to them
/// all.
struct Merged {
    /// Maps the top line and the column of each region that is not yet reached to its last line.
    waiting: HashMap<(u64, usize), u64>,
    /// Maps the column of each region that has been entered to its last line and its value.
    open: HashMap<usize, (u64, Cell)>,
}

impl Merged {
    fn new(regions: Vec<Dimensions>) -> Merged {
        let tall = regions.into_iter().filter(|region| region.end.0 > region.start.0);
        let lines = |Dimensions { start, end }| {
            ((u64::from(start.0) + 1, start.1 as usize), u64::from(end.0) + 1)
        };
        Merged { waiting: tall.map(lines).collect(), open: HashMap::new() }
    }

    fn fill(&mut self, mut row: Cells, budget: &mut Budget) -> Result<Cells, Message> {
        self.open.retain(|_, (last, _)| *last >= row.line);
        for (&column, (_, cell)) in &self.open {
            put(&mut row, column, cell.clone(), budget)?;
        }
        for (column, cell) in row.cells.iter().enumerate() {
            let last = self.waiting.remove(&(row.line, column));
            self.open.extend(last.map(|last| (column, (last, cell.clone()))));
        }
        Ok(row)
    }
}
