//! JSON arrays and JSON Lines, streamed, with the line that each row starts on.

use std::io::BufRead;

use serde_json::Value;

use super::encoding::{Text, read_failed};
use super::{Record, Row, Rows, at_line};
use crate::i18n::Message;
use crate::msg;

pub fn opens_array(start: &str) -> bool {
    start.trim_start()[1..].trim_start().starts_with(['{', ']'])
}

pub fn array(text: Text) -> Rows<Record> {
    Box::new(Values { text, line: 1, inside_array: false, failed: false })
}

/// One object a line, or pretty-printed objects one after another.
pub fn objects(text: Text, start: &str) -> Rows<Record> {
    if start.trim_start().lines().next().is_some_and(|line| line.trim() == "{") {
        return array(text);
    }
    let line_end = if start.contains('\r') && !start.contains('\n') { b'\r' } else { b'\n' };
    Box::new(text.split(line_end).zip(1..).filter_map(|(bytes, line)| match bytes {
        Ok(bytes) if bytes.trim_ascii().is_empty() => None,
        Ok(bytes) => Some(Ok(parse(bytes.trim_ascii_end(), line))),
        Err(error) => Some(Err(read_failed(error))),
    }))
}

fn parse(bytes: &[u8], line: u64) -> Row<Record> {
    let content = match serde_json::from_slice(bytes) {
        Ok(Value::Object(record)) => Ok(record),
        Ok(_) => Err(msg!("row-not-object")),
        Err(_) if std::str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some()) => {
            Err(msg!("row-not-utf8"))
        }
        Err(error) if error.is_eof() => Err(msg!("row-cut-off")),
        Err(error) => {
            let detail = error.to_string();
            let detail = detail.rsplit_once(" at line").map_or(&*detail, |(cause, _)| cause);
            Err(msg!("row-bad-json", detail = detail, line = line + error.line().saturating_sub(1) as u64))
        }
    };
    Row { line, content }
}

/// Cuts a stream into its values by counting brackets. serde_json cannot stream an array's items with their lines.
struct Values {
    text: Text,
    line: u64,
    inside_array: bool,
    failed: bool,
}

impl Values {
    fn peek(&mut self) -> Result<Option<u8>, Message> {
        Ok(self.text.fill_buf().map_err(read_failed)?.first().copied())
    }

    fn advance(&mut self, byte: u8) {
        self.text.consume(1);
        self.line += u64::from(byte == b'\n');
    }

    fn next_row(&mut self) -> Result<Option<Row<Record>>, Message> {
        while let Some(byte) = self.peek()? {
            match byte {
                b'[' if !self.inside_array => self.inside_array = true,
                b']' if self.inside_array => self.inside_array = false,
                b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => {
                    let line = self.line;
                    return Ok(Some(parse(&self.take_value()?, line)));
                }
            }
            self.advance(byte);
        }
        if self.inside_array { Err(at_line(self.line, msg!("data-cut-off"))) } else { Ok(None) }
    }

    fn take_value(&mut self) -> Result<Vec<u8>, Message> {
        let (mut value, mut depth, mut quoted, mut escaped) = (Vec::new(), 0_usize, false, false);
        let first_line = self.line;
        while let Some(byte) = self.peek()? {
            match byte {
                _ if escaped => escaped = false,
                b'\\' if quoted => escaped = true,
                // Past an unclosed quote, nothing can tell where the next row starts.
                b'\n' if quoted => return Err(at_line(self.line, msg!("data-open-quote"))),
                b'"' => quoted = !quoted,
                _ if quoted => {}
                b',' | b']' | b'\n' if depth == 0 && !value.is_empty() => return Ok(value),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            value.push(byte);
            self.advance(byte);
            if depth == 0 && !quoted && matches!(byte, b'}' | b']') {
                return Ok(value);
            }
        }
        Err(at_line(first_line, msg!("data-cut-off")))
    }
}

impl Iterator for Values {
    type Item = Result<Row<Record>, Message>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.failed {
            return None;
        }
        let row = self.next_row();
        self.failed = row.is_err();
        row.transpose()
    }
}
