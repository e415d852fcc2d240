//! Streams a plain text file, a line at a time.

use super::{Row, Rows, Text, check_row_size, stream};
use crate::msg;

/// Blank lines stay with the line before them, so that the pieces add up to the text.
pub fn read(mut text: Text) -> Rows<String> {
    let mut held: Option<(u64, Vec<u8>)> = None;
    Box::new(stream(move || {
        let finished = loop {
            match (text.next_line()?, &mut held) {
                (None, _) => break held.take(),
                (Some(blank), None) if blank.trim_ascii().is_empty() => {}
                (Some(blank), Some((line, bytes))) if blank.trim_ascii().is_empty() => {
                    check_row_size(bytes.len(), *line)?;
                    bytes.push(b'\n');
                }
                (Some(bytes), None) => held = Some((text.line, bytes)),
                (Some(bytes), Some(_)) => break held.replace((text.line, bytes)),
            }
        };
        Ok(finished.map(|(line, bytes)| {
            let piece = String::from_utf8(bytes).map_err(|_| msg!("row-not-utf8"));
            Row::new(line, piece.map(|piece| piece + "\n"))
        }))
    }))
}
