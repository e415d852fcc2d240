//! Streams a text file as UTF-8 lines, whatever its encoding and line ends, gzipped or not.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::io::archive::Entry;
use crate::io::encoding::detect;
use crate::io::files::unreadable;
use crate::msg;
use crate::util::i18n::{Message, bytes};
use crate::util::limits::limits;

const SNIFF_BYTES: usize = 1 << 20;
const FENCE: &str = "```";
const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();

/// A text file, as a stream of UTF-8. A UTF-8 file passes through unchecked, so that a damaged row
/// is reported by its line and not silently patched.
pub struct Text {
    pub bytes: Box<dyn BufRead>,
    /// The first megabyte, from which the format is detected.
    pub start: String,
    /// The number of lines that have been read.
    pub line: u64,
    /// The byte that ends a line. It is LF, or the lone CR that old Mac programs write.
    pub line_end: u8,
    /// The encoding that the file was saved in.
    pub encoding: &'static Encoding,
    /// Whether the file is wrapped in a Markdown code block, as when it is copied from a chat.
    pub is_fenced: bool,
}

pub fn read_failed(error: io::Error) -> Message {
    error.downcast().unwrap_or_else(|error| msg!("data-read-failed", detail = error.to_string()))
}

impl Text {
    pub fn open(file: &Entry) -> Result<Text, Message> {
        Text::decode(file.stream()?, &file.name)
    }

    fn decode(bytes: Box<dyn Read>, name: &str) -> Result<Text, Message> {
        let (mut start, mut rest) = read_start(bytes)?;
        if start.starts_with(&[0x1f, 0x8b]) {
            let unpacked = MultiGzDecoder::new(Cursor::new(start).chain(rest))
                .take(limits().max_unpacked_size + 1);
            (start, rest) = read_start(Box::new(Bounded(unpacked, unpacks_too_large(name))))?;
        }
        let encoding = detect(&start).ok_or_else(|| msg!("data-not-text", path = name))?;
        let decoder = DecodeReaderBytesBuilder::new()
            .encoding((encoding != UTF_8).then_some(encoding))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(Cursor::new(start).chain(rest));
        let (start, rest) = read_start(Box::new(decoder))?;
        let opening = String::from_utf8_lossy(&start).into_owned();
        Ok(Text {
            bytes: Box::new(Cursor::new(start).chain(BufReader::with_capacity(1 << 16, rest))),
            line: 0,
            line_end: line_end(&opening),
            start: opening,
            encoding,
            is_fenced: false,
        })
    }

    /// Skips the two fence lines of a Markdown code block around the whole file.
    pub fn unfenced(mut self) -> Result<Text, Message> {
        if self.start.starts_with(FENCE) {
            self.next_line()?;
            self.start.drain(
                ..self
                    .start
                    .find(char::from(self.line_end))
                    .map_or(self.start.len(), |end| end + 1),
            );
            self.is_fenced = true;
        }
        Ok(self)
    }

    /// Returns a stream of `start` alone, on which a way of parsing can be tried.
    pub fn opening(&self) -> Text {
        Text { bytes: Box::new(Cursor::new(self.start.clone())), start: String::new(), ..*self }
    }

    /// Returns the next line without its line end.
    pub fn next_line(&mut self) -> Result<Option<Vec<u8>>, Message> {
        let mut line = Vec::new();
        let mut bounded = self.bytes.by_ref().take(limits().max_row_size + "\r\n".len() as u64);
        if bounded.read_until(self.line_end, &mut line).map_err(read_failed)? == 0 {
            return Ok(None);
        }
        self.line += 1;
        line.pop_if(|byte| *byte == b'\n');
        line.pop_if(|byte| *byte == b'\r');
        check_row_size(line.len(), self.line)?;
        if self.is_fenced
            && line == FENCE.as_bytes()
            && self.bytes.fill_buf().map_err(read_failed)?.trim_ascii().is_empty()
        {
            line.clear();
        }
        self.expose_damage(&mut line);
        Ok(Some(line))
    }

    /// Turns the decoder's replacement character back into invalid UTF-8, so that its row is
    /// reported.
    pub fn expose_damage(&self, row: &mut [u8]) {
        let patch = (self.encoding != UTF_8)
            .then(|| row.windows(REPLACEMENT.len()).position(|bytes| bytes == REPLACEMENT));
        if let Some(at) = patch.flatten() {
            row[at] = 0xff;
        }
    }
}

/// A reader that fails with the message where a plain `Take` would end.
struct Bounded<R>(io::Take<R>, Message);

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        if self.0.limit() == 0 { Err(io::Error::other(self.1.clone())) } else { Ok(count) }
    }
}

/// Reads the whole of a small text file.
pub fn read_text(path: &Path) -> Result<String, Message> {
    let file = File::open(path).map_err(|error| unreadable(path, error))?;
    let text = Text::decode(Box::new(file), &path.display().to_string())?;
    io::read_to_string(text.bytes).map_err(|error| unreadable(path, error))
}

fn read_start(mut bytes: Box<dyn Read>) -> Result<(Vec<u8>, Box<dyn Read>), Message> {
    let mut start = Vec::new();
    bytes.by_ref().take(SNIFF_BYTES as u64).read_to_end(&mut start).map_err(read_failed)?;
    Ok((start, bytes))
}

/// Detects the line end from the first line.
fn line_end(start: &str) -> u8 {
    let first = start.find(['\r', '\n']).map(|at| &start.as_bytes()[at..]);
    if matches!(first, Some([b'\r', next, ..]) if *next != b'\n') { b'\r' } else { b'\n' }
}

/// Refuses a row of `length` bytes if that is over the limit. The end of such a row cannot be
/// found, so the error ends the file.
pub fn check_row_size(length: usize, line: u64) -> Result<(), Message> {
    let limit = limits().max_row_size;
    if length as u64 > limit {
        Err(at_line(line, msg!("limit-row-size", limit = bytes(limit))))
    } else {
        Ok(())
    }
}

pub fn unpacks_too_large(name: &str) -> Message {
    msg!("limit-unpacked", path = name, limit = bytes(limits().max_unpacked_size))
}

pub fn at_line(line: u64, reason: Message) -> Message {
    msg!("data-at-line", line = line, reason = reason)
}
