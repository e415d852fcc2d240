//! Bounds what a file may expand to. A workbook, Parquet or Arrow file stores a repeated value
//! once, so a few kilobytes can stand for gigabytes of rows.

use std::fs::File;

use super::{at_line, check_row_size};
use crate::io::text::read_failed;
use crate::msg;
use crate::util::i18n::{Message, bytes};
use crate::util::limits::limits;

/// Each value counts for this many bytes besides its text, as it roughly would in JSON.
pub const BYTES_PER_VALUE: usize = 4;
const BYTES_PER_ROW: u64 = 64;
/// A row's images and other binary values may take this many times the limit on a row's size.
const BINARY_FACTOR: u64 = 64;
/// A file may expand to this size, or to `MAX_EXPANSION` times its own if that is more.
const FREE_BYTES: u64 = 64 << 20;
const MAX_EXPANSION: u64 = 1000;

pub struct Budget {
    name: String,
    file_limit: u64,
    file_bytes: u64,
    line: u64,
    row_bytes: usize,
    row_binary_bytes: u64,
}

impl Budget {
    pub fn of(file: &File, name: &str) -> Result<Budget, Message> {
        let size = file.metadata().map_err(read_failed)?.len();
        Ok(Budget {
            name: name.to_owned(),
            file_limit: size.saturating_mul(MAX_EXPANSION).max(FREE_BYTES),
            file_bytes: 0,
            line: 0,
            row_bytes: 0,
            row_binary_bytes: 0,
        })
    }

    /// Refuses a file that expands to `size` bytes, if that is too many.
    pub fn check_file(&self, size: u64) -> Result<(), Message> {
        if size > self.file_limit {
            return Err(msg!("limit-expansion", path = &self.name, limit = bytes(self.file_limit)));
        }
        Ok(())
    }

    fn add_to_file(&mut self, size: u64) -> Result<(), Message> {
        self.file_bytes += size;
        self.check_file(self.file_bytes)
    }

    pub fn start_row(&mut self, line: u64) -> Result<(), Message> {
        (self.line, self.row_bytes, self.row_binary_bytes) = (line, 0, 0);
        self.add_to_file(BYTES_PER_ROW)
    }

    /// Counts a text, or a value that is not text, towards the row and the file.
    pub fn add(&mut self, size: usize) -> Result<(), Message> {
        self.row_bytes += size;
        check_row_size(self.row_bytes, self.line)?;
        self.add_to_file(size as u64)
    }

    /// Counts a text or a binary value, such as an image. Returns the text if it is one.
    pub fn add_bytes<'a>(&mut self, value: &'a [u8]) -> Result<Option<&'a str>, Message> {
        if let Ok(text) = std::str::from_utf8(value) {
            return self.add(text.len()).map(|()| Some(text));
        }
        self.row_binary_bytes += value.len() as u64;
        let limit = limits().max_row_size.saturating_mul(BINARY_FACTOR);
        if self.row_binary_bytes > limit {
            return Err(at_line(self.line, msg!("limit-row-size", limit = bytes(limit))));
        }
        self.add_to_file(value.len() as u64).map(|()| None)
    }
}
