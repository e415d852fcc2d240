//! A file to its rows of named cells, streamed.

mod coco;
mod conll;
mod contained;
mod csv;
mod json;
mod lines;
mod parquet;
mod table;
mod xlsx;

use super::cell::check_nesting;
use super::{Example, Record, Row, Rows};
use crate::io::archive::Entry;
use crate::io::extensions::{CONLL, PLAIN_TEXT};
use crate::io::text::{Text, at_line, check_row_size, unpacks_too_large};
use crate::msg;
use crate::params::Task;
use crate::util::i18n::Message;
pub use parquet::BASE64_KEY;

pub fn is_plain_text(file: &Entry) -> bool {
    file.extension().is_empty() || PLAIN_TEXT.contains(&&*file.extension())
}

pub fn lines(file: &Entry) -> Result<Rows<Example>, Message> {
    Text::open(file).map(lines::examples)
}

/// The content decides the format, since `.json` and `.jsonl` are so often swapped. `notes` gets what was left out.
pub fn records(
    file: &Entry,
    task: Task,
    notes: &mut Vec<Message>,
) -> Result<Rows<Record>, Message> {
    let rows = match &file.magic()?[..] {
        [b'P', b'A', b'R', b'1', ..=0x1f, ..] => parquet::records(file)?,
        [b'P', b'K', 3, 4, ..] => xlsx::records(file, notes)?,
        [0xd0, 0xcf, 0x11, 0xe0, ..] => return Err(msg!("data-old-excel", path = &file.name)),
        _ => text_records(file, task)?,
    };
    let shallow = |row: Row<Record>| {
        row.and_then(|record| record.values().try_for_each(check_nesting).map(|()| record))
    };
    Ok(Box::new(rows.map(move |row| row.map(shallow))))
}

fn text_records(file: &Entry, task: Task) -> Result<Rows<Record>, Message> {
    let (text, extension) = (Text::open(file)?.unfenced()?, file.extension());
    let named_json = extension.contains("json");
    let may_be_conll = task == Task::TokenClassification
        && extension != "csv"
        && conll::has_no_header(&text.start);
    match text.start.trim_start().chars().next() {
        _ if CONLL.contains(&&*extension) => Ok(conll::records(text)),
        _ if task == Task::ObjectDetection && extension == "json" && coco::opens(&text.start) => {
            coco::records(text, &file.name)
        }
        Some('[') if named_json || json::opens_array(&text.start) => Ok(json::array(text)),
        Some('{') => Ok(json::objects(text)),
        _ if named_json => Ok(json::objects(text)),
        _ if may_be_conll => Ok(conll::records(text)),
        _ => csv::records(text),
    }
}

/// The rows that `next` gives, up to its first error.
fn stream<T>(
    mut next: impl FnMut() -> Result<Option<T>, Message>,
) -> impl Iterator<Item = Result<T, Message>> {
    let mut failed = false;
    std::iter::from_fn(move || {
        (!failed).then(&mut next)?.inspect_err(|_| failed = true).transpose()
    })
}
