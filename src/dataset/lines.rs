//! A plain text file, a line at a time.

use std::io::BufRead;

use super::encoding::{Text, line_end, read_failed};
use super::{Example, Row, Rows};
use crate::msg;

/// Blank lines stay with the line before them, so that the pieces add up to the text.
pub fn examples(mut text: Text) -> Rows<Example> {
    let is_blank =
        |(line, _): &(std::io::Result<Vec<u8>>, u64)| line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty());
    let end = line_end(&String::from_utf8_lossy(text.fill_buf().unwrap_or_default()));
    let mut lines = text.split(end).zip(1..).skip_while(is_blank).peekable();
    Box::new(std::iter::from_fn(move || {
        let (bytes, line) = lines.next()?;
        let breaks = "\n".repeat(1 + std::iter::from_fn(|| lines.next_if(is_blank)).count());
        Some(bytes.map_err(read_failed).map(|bytes| {
            let text = String::from_utf8(bytes).map_err(|_| msg!("row-not-utf8"));
            Row {
                line,
                content: text.map(|text| Example::Line { text: text.trim_end_matches('\r').to_owned() + &breaks }),
            }
        }))
    }))
}
