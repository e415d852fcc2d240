//! Files to rows to examples. Checks, previews and training all read through here, so they agree.

mod columns;
mod encoding;
mod example;
mod json;
mod lines;
mod source;
mod table;

use serde_json::{Map, Value};

use crate::fault::{AtField, Fault};
use crate::i18n::Message;
use crate::msg;
use crate::params::{Params, Task};
pub use columns::Mapping;
pub use encoding::read_text;
pub use example::{Chat, Example, Role, Turn};
pub use source::{SAMPLE, Source, Sources, VALID_NAMES};

/// How many rows the columns are detected from.
const ROWS_FOR_DETECTION: usize = 100;

/// What stands at a line of a file, or why it cannot be used.
pub struct Row<T> {
    pub line: u64,
    pub content: Result<T, Message>,
}

/// Cells by column name.
type Record = Map<String, Value>;

/// An error ends the file; a bad row does not.
type Rows<T> = Box<dyn Iterator<Item = Result<Row<T>, Message>>>;

pub struct Dataset {
    pub mapping: Mapping,
    pub examples: Rows<Example>,
}

impl Dataset {
    /// Starts to stream a file.
    pub fn open(source: &Source, params: &Params) -> Result<Dataset, Fault> {
        if params.job.task == Task::LlmPretrain && source.is_plain_text() {
            return Ok(Dataset {
                mapping: Mapping::default(),
                examples: lines::examples(source.text().at(source.field)?),
            });
        }
        let mut records = source.records().at(source.field)?;
        let head = records.by_ref().take(ROWS_FOR_DETECTION).collect::<Result<Vec<_>, _>>().at(source.field)?;
        let readable: Vec<&Record> = head.iter().filter_map(|row| row.content.as_ref().ok()).collect();
        if readable.is_empty() {
            let cause = head.first().and_then(|row| Some(at_line(row.line, row.content.as_ref().err()?.clone())));
            return Err(Fault::new(source.field, cause.unwrap_or_else(|| msg!("data-empty", path = source.name()))));
        }
        let mapping = Mapping::detect(&readable, params, source.field)?;
        let reader = mapping.clone();
        let examples = head.into_iter().map(Ok).chain(records).map(move |row| {
            row.map(|row| Row {
                line: row.line,
                content: row.content.and_then(|record| example::read(&record, &reader)),
            })
        });
        Ok(Dataset { mapping, examples: Box::new(examples) })
    }
}

pub fn at_line(line: u64, reason: Message) -> Message {
    msg!("data-at-line", line = line, reason = reason)
}

/// Column names match after trimming and case folding.
fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

/// A cell that holds something.
fn cell<'a>(record: &'a Record, column: &str) -> Option<&'a Value> {
    let found = record.get(column).or_else(|| {
        let wanted = fold(column);
        record.iter().find(|(name, _)| fold(name) == wanted).map(|(_, value)| value)
    });
    found.filter(|value| !value.is_null())
}
