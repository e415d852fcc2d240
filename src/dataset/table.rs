//! CSV and TSV as spreadsheets save them.

use csv::{ByteRecord, ReaderBuilder};
use serde_json::Value;

use super::encoding::{Text, read_failed};
use super::{Record, Row, Rows, at_line, fold};
use crate::i18n::Message;
use crate::msg;

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
const ROWS_FOR_SNIFFING: usize = 50;

fn reader<R: std::io::Read>(text: R, separator: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
}

fn filled(cells: &ByteRecord) -> usize {
    cells.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

/// The separator that gives the most rows the same number of cells, and how many of a header's cells are filled.
fn sniff(start: &str) -> (u8, usize) {
    let score = |separator: u8| {
        let rows = reader(start.as_bytes(), separator).into_byte_records().flatten();
        let rows: Vec<_> = rows.filter(|cells| filled(cells) > 0).take(ROWS_FOR_SNIFFING).collect();
        // A title may stand above the header, but the header is followed by rows as wide as itself.
        let header = rows.iter().take(5).position(|cells| filled(cells) > 1)?;
        let matching = rows[header..].iter().filter(|cells| cells.len() == rows[header].len()).count();
        let titles_are_plain = header == 0 || matching == rows.len() - header && matching > header;
        (titles_are_plain && matching * 2 >= rows.len() - header).then_some(matching)
    };
    let best = SEPARATORS.into_iter().rev().filter_map(|separator| Some((score(separator)?, separator)));
    best.max_by_key(|(matching, _)| *matching).map_or((b',', 1), |(_, separator)| (separator, 2))
}

pub fn records(text: Text, start: &str) -> Result<Rows<Record>, Message> {
    let (separator, header_cells) = sniff(start);
    let mut rows = reader(text, separator)
        .into_byte_records()
        .map(|cells| cells.map_err(|error| read_failed(error.into())))
        .filter(|cells| !matches!(cells, Ok(cells) if filled(cells) == 0));
    let Some(header) = rows.find(|cells| !matches!(cells, Ok(cells) if filled(cells) < header_cells)) else {
        return Ok(Box::new(std::iter::empty()));
    };
    let names = column_names(&header?)?;
    Ok(Box::new(rows.map(move |cells| cells.map(|cells| Row { line: line(&cells), content: record(&names, &cells) }))))
}

fn line(cells: &ByteRecord) -> u64 {
    cells.position().map_or(1, csv::Position::line)
}

fn column_names(header: &ByteRecord) -> Result<Vec<String>, Message> {
    let names: Vec<String> = header.iter().map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
    let mut seen = std::collections::HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(fold(name))) {
        Some(name) => Err(at_line(line(header), msg!("data-column-twice", column = name))),
        None => Ok(names),
    }
}

fn record(names: &[String], cells: &ByteRecord) -> Result<Record, Message> {
    if cells.iter().skip(names.len()).any(|cell| !cell.trim_ascii().is_empty()) {
        return Err(msg!("row-too-many-cells", found = cells.len(), expected = names.len()));
    }
    let named = names.iter().zip(cells).filter(|(name, _)| !name.is_empty());
    named
        .map(|(name, cell)| {
            let text = std::str::from_utf8(cell).map_err(|_| msg!("row-not-utf8"))?;
            Ok((name.clone(), Value::from(text.replace("\r\n", "\n"))))
        })
        .collect()
}
