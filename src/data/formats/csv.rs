//! Parses CSV and TSV as spreadsheets save them.
//!
//! The `csv` crate takes a stray quotation mark in silence and swallows the rows after it, and its
//! line numbers lag after CRLF. Both have to be reported exactly, so rows are cut here.

use super::table::{self, Cell, Cells, HEADER_WITHIN};
use super::{Notes, Record, Rows, Text, at_line, check_row_size, stream};
use crate::msg;
use crate::util::i18n::Message;

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
const ROWS_FOR_SNIFFING: usize = 50;

struct Dialect {
    separator: u8,
    /// The number of title rows above the header.
    titles: usize,
}

struct Splitter {
    text: Text,
    separator: u8,
}

impl Splitter {
    fn next_row(&mut self) -> Result<Option<Cells>, Message> {
        let Some(mut row) = self.text.next_line()? else { return Ok(None) };
        let line = self.text.line;
        let mut cells = Vec::new();
        let mut at = 0;
        while at <= row.len() {
            let opening = at + row[at..].iter().take_while(|&&byte| byte == b' ' && at > 0).count();
            let quoted = if row.get(opening) == Some(&b'"') {
                self.quoted_cell(&mut row, opening)?
            } else {
                None
            };
            let (cell, end) = quoted.unwrap_or_else(|| {
                let end = row[at..]
                    .iter()
                    .position(|&byte| byte == self.separator)
                    .map_or(row.len(), |length| at + length);
                (row[at..end].to_vec(), end)
            });
            cells.push(cell);
            at = end + 1;
        }
        if self.separator == b'\t' && holds_whole_rows(&cells) {
            return Err(at_line(line, msg!("data-stray-quote")));
        }
        let cells = cells.into_iter().map(|text| Cell { text, number: None }).collect();
        Ok(Some(Cells { line, cells }))
    }

    /// Returns a quoted cell's text and where it ends, reading more lines as needed. Returns `None`
    /// if the quotation marks are part of the text, as in `"Hello" she said`.
    fn quoted_cell(
        &mut self,
        row: &mut Vec<u8>,
        start: usize,
    ) -> Result<Option<(Vec<u8>, usize)>, Message> {
        let first_line = self.text.line;
        let mut cell = Vec::new();
        let mut at = start + 1;
        let stray = || at_line(first_line, msg!("data-stray-quote"));
        loop {
            match row[at..] {
                [] => {
                    row.push(b'\n');
                    row.append(&mut self.text.next_line()?.ok_or_else(stray)?);
                    // Far more often than a long cell, this is a quotation mark left open.
                    check_row_size(row.len(), first_line)
                        .map_err(|limit| msg!("data-quote-or-limit", limit = limit))?;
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
            Some(&byte) if byte != self.separator && self.text.line == first_line => Ok(None),
            Some(&byte) if byte != self.separator => Err(stray()),
            _ => Ok(Some((cell, end))),
        }
    }
}

/// Whether a quoted cell has swallowed whole rows. TSV is often written with no quoting, and two
/// stray marks then make one cell of rows that each have all their tabs.
fn holds_whole_rows(cells: &[Vec<u8>]) -> bool {
    let row = cells.join(&b'\t');
    let tabs = |line: &[u8]| line.iter().filter(|&&byte| byte == b'\t').count();
    let mut lines = row.split(|&byte| byte == b'\n');
    cells.len() > 1 && lines.clone().count() > 2 && lines.all(|line| tabs(line) == cells.len() - 1)
}

/// Yields the rows that are not blank.
fn split(text: Text, separator: u8) -> impl Iterator<Item = Result<Cells, Message>> {
    let mut splitter = Splitter { text, separator };
    stream(move || splitter.next_row())
        .filter(|row| !matches!(row, Ok(row) if row.filled().next().is_none()))
}

/// Detects the dialect whose separator gives the most rows the header's number of cells.
fn sniff(text: &Text) -> Dialect {
    let score = |separator: u8| {
        let rows: Vec<_> = split(text.opening(), separator)
            .map_while(Result::ok)
            .take(ROWS_FOR_SNIFFING)
            .collect();
        let named = table::named_header(&rows);
        let titles =
            named.or_else(|| rows.iter().take(HEADER_WITHIN).position(|row| !row.is_title()))?;
        let width = rows[titles].cells.len();
        let body = &rows[titles..];
        let matching = body.iter().filter(|row| row.cells.len() == width).count();
        // Without known column names, the lines above count as titles only if all rows below agree
        // in width.
        let convincing = if titles == 0 || named.is_some() {
            width > 1
        } else {
            matching == body.len() && matching > titles
        };
        convincing.then_some((matching, Dialect { separator, titles }))
    };
    let best = SEPARATORS.into_iter().rev().filter_map(score).max_by_key(|(matching, _)| *matching);
    best.map_or(Dialect { separator: b',', titles: 0 }, |(_, dialect)| dialect)
}

pub fn records(text: Text, notes: &Notes) -> Result<Rows<Record>, Message> {
    let Dialect { separator, titles } = sniff(&text);
    table::records(split(text, separator), titles, notes)
}
