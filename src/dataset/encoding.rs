//! Text files as people save them, turned into UTF-8.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, GB18030, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::files::unreadable;
use crate::i18n::Message;
use crate::msg;

const SNIFF_BYTES: usize = 1 << 20;

pub type Text = Box<dyn BufRead>;

pub fn read_failed(error: io::Error) -> Message {
    msg!("data-read-failed", detail = error.to_string())
}

/// UTF-8 passes through unchecked, so that a damaged row is reported by its line and not silently patched.
/// The first buffer of the result holds the whole start of the file.
pub fn as_utf8(bytes: Box<dyn Read>, name: &str) -> Result<Text, Message> {
    let (start, rest) = read_start(bytes)?;
    let encoding = detect(&start).ok_or_else(|| msg!("data-not-text", path = name))?;
    let decoder = DecodeReaderBytesBuilder::new()
        .encoding((encoding != UTF_8).then_some(encoding))
        .utf8_passthru(true)
        .strip_bom(true)
        .build(Cursor::new(start).chain(rest));
    let (start, rest) = read_start(Box::new(decoder))?;
    Ok(Box::new(Cursor::new(start).chain(BufReader::new(rest))))
}

/// A small file, whole.
pub fn read_text(path: &Path) -> Result<String, Message> {
    let file = File::open(path).map_err(|error| unreadable(path, error))?;
    io::read_to_string(as_utf8(Box::new(file), &path.display().to_string())?).map_err(|error| unreadable(path, error))
}

fn read_start(mut bytes: Box<dyn Read>) -> Result<(Vec<u8>, Box<dyn Read>), Message> {
    let mut start = Vec::new();
    bytes.by_ref().take(SNIFF_BYTES as u64).read_to_end(&mut start).map_err(read_failed)?;
    Ok((start, bytes))
}

fn detect(start: &[u8]) -> Option<&'static Encoding> {
    if let Some((encoding, _)) = Encoding::for_bom(start) {
        return Some(encoding);
    }
    match start {
        [1..=127, 0, 1..=127, 0, ..] => return Some(UTF_16LE),
        [0, 1..=127, 0, 1..=127, ..] => return Some(UTF_16BE),
        _ if start.iter().take(1024).filter(|&&byte| byte == 0).count() > 2 => return None,
        _ => {}
    }
    let (mut sound, mut broken) = (0, 0);
    for chunk in start.utf8_chunks() {
        sound += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
        // A character cut off at the very end says nothing about the encoding.
        broken +=
            usize::from(!chunk.invalid().is_empty() && chunk.invalid().as_ptr_range().end != start.as_ptr_range().end);
    }
    if broken * 10 <= sound { Some(UTF_8) } else { looks_chinese(start).then_some(GB18030) }
}

/// Western code pages often decode as GB18030 too, but their accents stand alone while Chinese bytes come in pairs.
fn looks_chinese(start: &[u8]) -> bool {
    let high = start.iter().filter(|byte| !byte.is_ascii()).count();
    let lone = start.split(u8::is_ascii).filter(|run| run.len() == 1).count();
    let (text, _) = GB18030.decode_without_bom_handling(start);
    lone * 5 < high && !text.trim_end_matches('\u{fffd}').contains('\u{fffd}')
}

/// The byte that ends a line, going by the first: old Mac programs write a lone CR.
pub fn line_end(start: &str) -> u8 {
    let first = start.find(['\r', '\n']).map(|at| &start.as_bytes()[at..]);
    if matches!(first, Some([b'\r', next, ..]) if *next != b'\n') { b'\r' } else { b'\n' }
}
