//! Parses CoNLL, which has a word on each line with its tag last, and a blank line after each
//! sentence.

use serde_json::Value;

use super::{Notes, Record, Row, Rows, Text, at_line, check_row_size, stream};
use crate::msg;
use crate::params::task_columns::is_known_column;
use crate::util::i18n::{Message, excerpt};

/// Whether the file opens with a word and a tag, and not with the names of columns.
pub fn has_no_header(start: &str) -> bool {
    let fields = start.trim_start().lines().next().map(fields).unwrap_or_default();
    fields.len() > 1 && !fields.last().is_some_and(|tag| is_known_column(tag))
}

fn fields(line: &str) -> Vec<&str> {
    let separator = if line.contains('\t') { '\t' } else { ' ' };
    line.split(separator).map(str::trim_ascii).filter(|field| !field.is_empty()).collect()
}

pub fn records(mut text: Text, notes: &Notes) -> Rows<Record> {
    let mut middle_note = notes.once();
    Box::new(stream(move || {
        let mut lines = Vec::new();
        let mut size = 0;
        while let Some(line) = text.next_line()? {
            let is_blank = line.trim_ascii().is_empty();
            let is_remark =
                line.starts_with(b"-DOCSTART-") || (lines.is_empty() && is_comment(&line));
            if is_blank && !lines.is_empty() {
                break;
            }
            if !is_blank && !is_remark {
                size += line.len();
                lines.push((text.line, line));
                check_row_size(size, lines[0].0)?;
            }
        }
        middle_note.check(|| lines.iter().find_map(middle_fields));
        Ok(lines.first().map(|(line, _)| Row::new(*line, sentence(&lines))))
    }))
}

/// Whether a line is a comment such as `# id = 7`. A lone `#` with a tag is a word.
fn is_comment(line: &[u8]) -> bool {
    line.starts_with(b"# ") && line.contains(&b'=')
}

/// Returns a warning if a line holds more than a word and a tag.
fn middle_fields((line, bytes): &(u64, Vec<u8>)) -> Option<Message> {
    let [_, middle @ .., _] = &fields(std::str::from_utf8(bytes).ok()?)[..] else { return None };
    let note = || msg!("data-conll-middle", value = excerpt(&middle.join(" ")));
    (!middle.is_empty()).then(|| at_line(*line, note()))
}

fn sentence(lines: &[(u64, Vec<u8>)]) -> Result<Record, Message> {
    let mut tokens = Vec::new();
    let mut tags = Vec::new();
    for (line, bytes) in lines {
        let text = std::str::from_utf8(bytes).map_err(|_| msg!("row-not-utf8"))?;
        let [token, .., tag] = fields(text)[..] else {
            return Err(msg!("row-no-tag", line = *line, value = excerpt(text)));
        };
        tokens.push(Value::from(token));
        tags.push(Value::from(tag));
    }
    Ok(Record::from_iter([("tokens".to_owned(), tokens.into()), ("tags".to_owned(), tags.into())]))
}
