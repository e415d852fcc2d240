//! Streams JSON arrays and JSON Lines, with the line that each row starts on.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use serde_json::Value;
use serde_json::value::RawValue;

use super::file::NoteOnce;
use super::nesting::too_deep;
use super::{
    Notes, Record, Row, Rows, Text, at_line, check_row_size, duplicate_keys, python_literal, stream,
};
use crate::io::text::read_failed;
use crate::msg;
use crate::util::i18n::{Message, excerpt, list};

/// The keys under which a top-level object may hold its list of rows.
const WRAPPERS: [&str; 6] = ["data", "rows", "examples", "records", "items", "instances"];
/// This key of that object describes the file, so that leaving it out loses nothing.
const VERSION_KEY: &str = "version";
const MAX_VERSION_BYTES: u64 = 1024;

pub fn opens_array(start: &str) -> bool {
    start.trim_start()[1..].trim_start().starts_with(['{', ']'])
}

/// Returns the first line's value, if that line is a whole value and more lines follow.
fn first_of_lines(start: &str) -> Option<Value> {
    let (first, rest) = start.trim_start().split_once('\n')?;
    serde_json::from_str(first).ok().filter(|_| !rest.trim().is_empty())
}

/// Returns the offset at which the list of rows begins in `{"data": [{…`.
fn wrapped_rows(start: &str) -> Option<usize> {
    let at = start
        .find('[')
        .filter(|&at| opens_array(&start[at..]) && start[..at].matches('{').count() == 1)?;
    let key = start[..at]
        .trim_end()
        .strip_suffix(':')?
        .trim_end()
        .strip_suffix('"')?
        .rsplit('"')
        .next()?;
    (WRAPPERS.contains(&key) && first_of_lines(start).is_none()).then_some(at)
}

fn is_chat(value: &Value) -> bool {
    value.get(0).is_some_and(|first| first.get("role").or(first.get("from")).is_some())
}

pub fn array(text: Text, notes: &Notes) -> Rows<Record> {
    if first_of_lines(&text.start).is_some_and(|first| is_chat(&first)) {
        lines(text, notes)
    } else {
        values(text, 0, notes)
    }
}

/// Streams the values that follow the first `skipped` bytes.
fn values(text: Text, skipped: usize, notes: &Notes) -> Rows<Record> {
    let mut values = Values {
        line: text.line + 1,
        text,
        inside_array: false,
        skipped,
        is_wrapped: skipped > 0,
        key_note: notes.once(),
    };
    Box::new(stream(move || values.next_row()))
}

/// Streams a file that begins with `{`. It may hold one object on each line, pretty-printed objects
/// one after another, or one object around all rows.
pub fn objects(text: Text, notes: &Notes) -> Rows<Record> {
    let wrapped = wrapped_rows(&text.start);
    let is_pretty = text.start.trim_start().lines().next().is_some_and(|line| line.trim() == "{");
    if let Some(mut keys) = wrapped.and_then(|at| other_keys(&format!("{}[]}}", &text.start[..at])))
    {
        // The last key is that of the rows.
        keys.pop();
        if !keys.is_empty() {
            notes.add(msg!("data-beside-rows", keys = excerpt(&list(keys))));
        }
    }
    if wrapped.is_some() || is_pretty {
        values(text, wrapped.unwrap_or(0), notes)
    } else {
        lines(text, notes)
    }
}

/// Returns an object's keys other than `VERSION_KEY`, or `None` if the text is no object.
fn other_keys(json: &str) -> Option<Vec<String>> {
    let object: Record = serde_json::from_str(json).ok()?;
    Some(object.into_iter().map(|(key, _)| key).filter(|key| key != VERSION_KEY).collect())
}

fn lines(mut text: Text, notes: &Notes) -> Rows<Record> {
    let mut key_note = notes.once();
    Box::new(stream(move || {
        while let Some(bytes) = text.next_line()? {
            if !bytes.trim_ascii().is_empty() {
                return Ok(Some(parse(bytes.trim_ascii_end(), text.line, &mut key_note)));
            }
        }
        Ok(None)
    }))
}

/// Keeps a number as text where a float would print differently, so that a reply of `1.50` or of
/// thirty digits stays as written.
fn keep_spelling(mut record: Record, json: &[u8]) -> Record {
    if record.values().any(Value::is_f64) {
        for (name, written) in
            serde_json::from_slice::<HashMap<String, &RawValue>>(json).unwrap_or_default()
        {
            let is_respelt =
                |value: &&mut Value| value.is_f64() && value.to_string().as_str() != written.get();
            if let Some(value) = record.get_mut(&name).filter(is_respelt) {
                *value = written.get().into();
            }
        }
    }
    record
}

fn parse(bytes: &[u8], line: u64, key_note: &mut NoteOnce) -> Row<Record> {
    let content = match serde_json::from_slice(bytes) {
        Ok(Value::Object(record)) => Ok(keep_spelling(record, bytes)),
        Ok(chat) if is_chat(&chat) => Ok(Record::from_iter([("messages".to_owned(), chat)])),
        Ok(_) => Err(msg!("row-not-object")),
        Err(_) if std::str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some()) => {
            Err(msg!("row-not-utf8"))
        }
        Err(error) if error.is_eof() => Err(msg!("row-cut-off")),
        Err(error) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
        // Python writes NaN, and people print dictionaries.
        Err(_)
            if let Some(Value::Object(record)) =
                python_literal::parse(&String::from_utf8_lossy(bytes)) =>
        {
            Ok(record)
        }
        Err(error) => {
            let detail = error.to_string();
            let detail = detail.rsplit_once(" at line").map_or(&*detail, |(cause, _)| cause);
            Err(msg!(
                "row-bad-json",
                detail = detail,
                line = line + error.line().saturating_sub(1) as u64
            ))
        }
    };
    key_note.check(|| {
        let key = String::from_utf8_lossy(content.as_ref().ok().and(duplicate_keys::find(bytes))?);
        Some(at_line(line, msg!("data-key-twice", key = excerpt(&key))))
    });
    Row::new(line, content)
}

/// Cuts a stream into its values by counting brackets. serde_json cannot stream an array's items
/// with their lines.
struct Values {
    text: Text,
    line: u64,
    inside_array: bool,
    /// The number of bytes still to skip before the rows.
    skipped: usize,
    is_wrapped: bool,
    key_note: NoteOnce,
}

impl Values {
    fn peek(&mut self) -> Result<Option<u8>, Message> {
        Ok(self.text.bytes.fill_buf().map_err(read_failed)?.first().copied())
    }

    fn advance(&mut self, byte: u8) {
        self.text.bytes.consume(1);
        self.line += u64::from(byte == self.text.line_end);
    }

    fn next_row(&mut self) -> Result<Option<Row<Record>>, Message> {
        while let Some(byte) = self.peek()? {
            match byte {
                _ if self.skipped > 0 => self.skipped -= 1,
                b'}' if self.is_wrapped && !self.inside_array => {}
                b',' if self.is_wrapped && !self.inside_array => return self.after_rows(),
                b'[' if !self.inside_array => self.inside_array = true,
                b']' if self.inside_array => self.inside_array = false,
                b'`' if self.text.is_fenced && !self.inside_array => {}
                b',' | b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => {
                    let line = self.line;
                    let mut value = self.take_value()?;
                    self.text.expose_damage(&mut value);
                    return Ok(Some(parse(&value, line, &mut self.key_note)));
                }
            }
            self.advance(byte);
        }
        if self.inside_array { Err(at_line(self.line, msg!("data-cut-off"))) } else { Ok(None) }
    }

    /// Ends a wrapper that goes on after its rows. What follows is reported as a skipped row, unless
    /// it is only the version.
    fn after_rows(&mut self) -> Result<Option<Row<Record>>, Message> {
        let bytes = std::mem::replace(&mut self.text.bytes, Box::new(std::io::empty()));
        let mut rest = Vec::new();
        bytes.take(MAX_VERSION_BYTES).read_to_end(&mut rest).map_err(read_failed)?;
        let keys = other_keys(&String::from_utf8_lossy(&rest).replacen(',', "{", 1));
        let is_version = keys.is_some_and(|keys| keys.is_empty());
        Ok((!is_version).then(|| Row::new(self.line, Err(msg!("row-after-rows")))))
    }

    fn take_value(&mut self) -> Result<Vec<u8>, Message> {
        let mut value = Vec::new();
        let mut depth = 0_usize;
        let mut quoted = false;
        let mut escaped = false;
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
            check_row_size(value.len(), first_line)?;
            self.advance(byte);
            if depth == 0 && !quoted && matches!(byte, b'}' | b']') {
                return Ok(value);
            }
        }
        Err(at_line(first_line, msg!("data-cut-off")))
    }
}
