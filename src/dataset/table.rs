//! CSV and TSV as spreadsheets save them.
//!
//! The `csv` crate takes a stray quotation mark in silence and swallows the rows after it, and its line numbers lag
//! after CRLF. Both have to be reported exactly, so rows are cut here.

use std::io::BufRead;

use serde_json::Value;

use super::encoding::{Text, line_end, read_failed};
use super::{Record, Row, Rows, at_line, columns, fold};
use crate::i18n::Message;
use crate::msg;

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
const ROWS_FOR_SNIFFING: usize = 50;

struct Cells {
    line: u64,
    cells: Vec<Vec<u8>>,
}

impl Cells {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
    }

    fn is_title(&self) -> bool {
        self.filled() == 1 && !columns::is_known(&String::from_utf8_lossy(&self.cells[0]))
    }
}

struct Splitter<R> {
    text: R,
    separator: u8,
    line_end: u8,
    line: u64,
}

impl<R: BufRead> Splitter<R> {
    fn read_line(&mut self, into: &mut Vec<u8>) -> Result<bool, Message> {
        if self.text.read_until(self.line_end, into).map_err(read_failed)? == 0 {
            return Ok(false);
        }
        self.line += 1;
        into.pop_if(|byte| *byte == b'\n');
        into.pop_if(|byte| *byte == b'\r');
        Ok(true)
    }

    fn next_row(&mut self) -> Result<Option<Cells>, Message> {
        let mut row = Vec::new();
        if !self.read_line(&mut row)? {
            return Ok(None);
        }
        let (line, mut cells, mut at) = (self.line, Vec::new(), 0);
        while at <= row.len() {
            // A space after a separator is layout.
            at += row[at..].iter().take_while(|&&byte| byte == b' ' && at > 0 && self.separator != b'\t').count();
            let quoted = if row.get(at) == Some(&b'"') { self.quoted_cell(&mut row, at)? } else { None };
            let (cell, end) = quoted.unwrap_or_else(|| {
                let end =
                    row[at..].iter().position(|&byte| byte == self.separator).map_or(row.len(), |length| at + length);
                (row[at..end].to_vec(), end)
            });
            cells.push(cell);
            at = end + 1;
        }
        Ok(Some(Cells { line, cells }))
    }

    /// The cell's text and where it ends, reading more lines as needed. `None` if its quotation marks are part of the
    /// text, as in `"Hello" she said`.
    fn quoted_cell(&mut self, row: &mut Vec<u8>, start: usize) -> Result<Option<(Vec<u8>, usize)>, Message> {
        let (first_line, mut cell, mut at) = (self.line, Vec::new(), start + 1);
        let stray = || at_line(first_line, msg!("data-stray-quote"));
        loop {
            match row[at..] {
                [] => {
                    row.push(b'\n');
                    let mut next = Vec::new();
                    self.read_line(&mut next)?.then_some(()).ok_or_else(stray)?;
                    row.append(&mut next);
                    continue;
                }
                [b'"', b'"', ..] => at += 1,
                [b'"', ..] => break,
                _ => {}
            }
            cell.push(row[at]);
            at += 1;
        }
        let end = at + 1 + row[at + 1..].iter().take_while(|&&byte| byte == b' ').count();
        match row.get(end) {
            Some(&byte) if byte != self.separator && self.line == first_line => Ok(None),
            Some(&byte) if byte != self.separator => Err(stray()),
            _ => Ok(Some((cell, end))),
        }
    }
}

/// The rows that are not blank.
fn split<R: BufRead>(text: R, separator: u8, start: &str) -> impl Iterator<Item = Result<Cells, Message>> + use<R> {
    let mut splitter = Splitter { text, separator, line_end: line_end(start), line: 0 };
    std::iter::from_fn(move || splitter.next_row().transpose())
        .filter(|row| !matches!(row, Ok(row) if row.filled() == 0))
}

/// The separator that gives the most rows the header's number of cells, and how many title rows stand above the header.
fn sniff(start: &str) -> (u8, usize) {
    let score = |separator: u8| {
        let rows: Vec<_> =
            split(start.as_bytes(), separator, start).map_while(Result::ok).take(ROWS_FOR_SNIFFING).collect();
        let titles = rows.iter().take(5).position(|row| !row.is_title())?;
        let (width, body) = (rows[titles].cells.len(), &rows[titles..]);
        let matching = body.iter().filter(|row| row.cells.len() == width).count();
        // Only rows that all agree show that what stands above them is a title.
        let convincing = if titles == 0 { width > 1 } else { matching == body.len() && matching > titles };
        convincing.then_some((matching, separator, titles))
    };
    let best = SEPARATORS.into_iter().rev().filter_map(score).max_by_key(|(matching, ..)| *matching);
    best.map_or((b',', 0), |(_, separator, titles)| (separator, titles))
}

pub fn records(text: Text, start: &str) -> Result<Rows<Record>, Message> {
    let (separator, titles) = sniff(start);
    let mut rows = split(text, separator, start).skip(titles);
    let Some(header) = rows.next() else { return Ok(Box::new(std::iter::empty())) };
    let names = column_names(&header?)?;
    Ok(Box::new(rows.map(move |row| row.map(|row| Row { line: row.line, content: record(&names, row.cells) }))))
}

fn column_names(header: &Cells) -> Result<Vec<String>, Message> {
    let names: Vec<String> = header.cells.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
    let mut seen = std::collections::HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(fold(name))) {
        Some(name) => Err(at_line(header.line, msg!("data-column-twice", column = name))),
        None => Ok(names),
    }
}

fn record(names: &[String], cells: Vec<Vec<u8>>) -> Result<Record, Message> {
    if cells.iter().skip(names.len()).any(|cell| !cell.trim_ascii().is_empty()) {
        return Err(msg!("row-too-many-cells", found = cells.len(), expected = names.len()));
    }
    let named = names.iter().zip(cells).filter(|(name, _)| !name.is_empty());
    named
        .map(|(name, cell)| Ok((name.clone(), Value::from(String::from_utf8(cell).map_err(|_| msg!("row-not-utf8"))?))))
        .collect()
}
