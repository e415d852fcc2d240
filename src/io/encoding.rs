//! Detects the character encoding of a file: by its byte order mark, or else with chardetng.
//!
//! chardetng is made for web pages. It knows neither UTF-16 nor binary files, it rules an encoding
//! out for one damaged byte, and it expects running text. Released versions read such
//! files correctly, so the other functions here fill those gaps.

use std::collections::BTreeSet;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, GBK, UTF_8, UTF_16BE, UTF_16LE};

/// chardetng is slow, so it is given no more than this many bytes.
const SAMPLE_BYTES: usize = 16 << 10;
/// With fewer bytes than this in distinct words, chardetng cannot tell GBK from other encodings.
const MIN_EVIDENCE_BYTES: usize = 64;

/// Returns the encoding of a file that begins with `start`, or `None` if the file is not text.
pub fn detect(start: &[u8]) -> Option<&'static Encoding> {
    if let Some((encoding, _)) = Encoding::for_bom(start) {
        return Some(encoding);
    }
    let count = |holds: fn(&u8) -> bool| start.iter().take(1024).filter(|byte| holds(byte)).count();
    match start {
        [1..=127, 0, 1..=127, 0, ..] => Some(UTF_16LE),
        [0, 1..=127, 0, 1..=127, ..] => Some(UTF_16BE),
        _ if count(|byte| *byte == 0) > 2 => None,
        _ if is_mostly_utf8(start) => Some(UTF_8),
        _ if count(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) > 2 => None,
        _ => {
            let sample = sample(start);
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(&sample, false);
            Some(detector.guess(tld_hint(&sample), Utf8Detection::Allow))
        }
    }
}

/// Allows one invalid sequence for each ten non-ASCII characters, so that a damaged row is reported
/// by its line and does not change how the other rows are read.
fn is_mostly_utf8(start: &[u8]) -> bool {
    let valid = start.utf8_chunks().flat_map(|chunk| chunk.valid().chars());
    let invalid = start.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty());
    invalid.count() <= valid.filter(|c| !c.is_ascii()).count().div_ceil(10)
}

/// Returns the first non-ASCII words. If all but a few are valid GBK, those few are left out, for
/// the same reason as in `is_mostly_utf8`.
fn sample(start: &[u8]) -> Vec<u8> {
    // No multi-byte encoding uses a byte below `0` inside a character.
    let words = start.split_inclusive(|byte| *byte < b'0').filter(|word| !word.is_ascii());
    let mut words = Vec::from_iter(words.take(SAMPLE_BYTES));
    let is_gbk = |word: &&[u8]| !GBK.decode_without_bom_handling(word).1;
    if 10 * words.iter().copied().filter(is_gbk).count() >= 9 * words.len() {
        words.retain(is_gbk);
    }
    words.into_iter().flatten().copied().take(SAMPLE_BYTES).collect()
}

/// Returns the top-level domain that makes chardetng prefer GBK, for double-byte text that has too
/// few words to score, such as a column of 男 and 女. The hint cannot be given always, since it
/// overrules any other encoding whose bytes are valid GBK.
fn tld_hint(sample: &[u8]) -> Option<&'static [u8]> {
    let runs = BTreeSet::from_iter(sample.split(u8::is_ascii).filter(|run| !run.is_empty()));
    let unpaired = runs.iter().filter(|run| run.len() % 2 == 1).count();
    let evidence: usize = runs.iter().map(|run| run.len()).filter(|&bytes| bytes > 2).sum();
    (10 * unpaired < runs.len() && evidence < MIN_EVIDENCE_BYTES).then_some(b"cn")
}
