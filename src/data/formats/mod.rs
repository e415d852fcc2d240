//! Detects a file's format and streams its rows of named cells.

mod arrow;
mod budget;
mod coco;
mod columnar;
mod conll;
mod csv;
mod decoder_thread;
mod duplicate_keys;
mod file;
mod json;
mod lines;
mod nesting;
mod number_format;
mod parquet;
mod parquet_lists;
pub mod python_literal;
mod row;
mod squad;
mod summary_rows;
mod table;
mod xlsx;

use crate::io::archive::Entry;
use crate::io::extensions::{CONLL, PLAIN_TEXT};
use crate::io::text::{Text, at_line, check_row_size, unpacks_too_large};
use crate::msg;
use crate::params::{Objective, ReaderVersion, RowKind, Task};
use crate::util::i18n::Message;
use arrow::Framing;
pub use columnar::BASE64_KEY;
pub use file::{DataFile, Notes};
pub use nesting::check_nesting;
pub use row::{Place, Record, Row, Rows};
pub use table::{EXACT_KEY, SHOWN_KEY};

/// What opening a file found out, besides its rows.
#[derive(Default)]
pub struct FileInfo {
    /// The WHATWG name of a text file's encoding, such as `UTF-8` or `windows-1252`.
    pub encoding: Option<&'static str>,
}

fn open_text(file: &DataFile, info: &mut FileInfo) -> Result<Text, Message> {
    Text::open(&file.entry).inspect(|text| info.encoding = Some(text.encoding.name()))
}

pub fn is_plain_text(file: &Entry) -> bool {
    file.extension().is_empty() || PLAIN_TEXT.contains(&&*file.extension())
}

/// Streams a plain text file, a line at a time.
pub fn lines(file: &DataFile, info: &mut FileInfo) -> Result<Rows<String>, Message> {
    open_text(file, info).map(lines::read)
}

/// Streams a file's records. The content decides the format, since `.json` and `.jsonl` are so
/// often swapped.
pub fn records(file: &DataFile, task: Task, info: &mut FileInfo) -> Result<Rows<Record>, Message> {
    let mut rows = match &file.entry.magic()?[..] {
        [b'P', b'A', b'R', b'1', ..=0x1f, ..] => parquet::records(file)?,
        b"ARROW1\0\0" => arrow::records(file, Framing::File)?,
        [0xff, 0xff, 0xff, 0xff, ..] => arrow::records(file, Framing::Stream)?,
        [b'P', b'K', 3, 4, ..] => xlsx::records(file, task)?,
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return Err(msg!("data-old-excel", path = &file.entry.name));
        }
        _ => text_records(open_text(file, info)?.unfenced()?, file, task)?,
    };
    // A document is trained on once, however many questions there are about it.
    if file.version != ReaderVersion::V1 && task.spec().rows != RowKind::Documents {
        rows = summary_rows::skip(squad::flatten(rows), &file.notes);
    }
    let shallow = |row: Row<Record>| {
        row.and_then(|record| record.values().try_for_each(check_nesting).map(|()| record))
    };
    Ok(Box::new(rows.map(move |row| row.map(shallow))))
}

fn text_records(text: Text, file: &DataFile, task: Task) -> Result<Rows<Record>, Message> {
    let DataFile { entry, notes, .. } = file;
    let extension = entry.extension();
    let named_json = extension.contains("json");
    let may_be_conll = task.spec().objective == Objective::TokenTags
        && extension != "csv"
        && conll::has_no_header(&text.start);
    match text.start.trim_start().chars().next() {
        _ if CONLL.contains(&&*extension) => Ok(conll::records(text, notes)),
        _ if task.spec().objective == Objective::Detection
            && extension == "json"
            && coco::opens(&text.start) =>
        {
            coco::records(text, &entry.name, notes)
        }
        Some('[') if named_json || json::opens_array(&text.start) => Ok(json::array(text, notes)),
        Some('{') => Ok(json::objects(text, notes)),
        _ if named_json => Ok(json::objects(text, notes)),
        _ if may_be_conll => Ok(conll::records(text, notes)),
        _ => csv::records(text, notes),
    }
}

/// Yields the rows that `next` returns, up to and including its first error.
fn stream<T>(
    mut next: impl FnMut() -> Result<Option<T>, Message>,
) -> impl Iterator<Item = Result<T, Message>> {
    let mut failed = false;
    std::iter::from_fn(move || {
        (!failed).then(&mut next)?.inspect_err(|_| failed = true).transpose()
    })
}
