//! Encodes and verifies the JSON header that a training checkpoint has in its safetensors metadata.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::TensorFile;
use crate::params::ReaderVersion;

pub const METADATA_KEY: &str = "nibble";
/// This field holds the CRC-32C of the header's other fields, as compact JSON.
const CHECKSUM_FIELD: &str = "header_checksum";

fn checksum(fields: &Map<String, Value>) -> serde_json::Result<u32> {
    serde_json::to_vec(fields).map(|json| crc32c::crc32c(&json))
}

/// Returns a header as JSON text, with its checksum added.
pub fn encode(header: &impl Serialize) -> serde_json::Result<String> {
    let mut fields: Map<String, Value> = serde_json::from_str(&serde_json::to_string(header)?)?;
    fields.insert(CHECKSUM_FIELD.to_owned(), checksum(&fields)?.into());
    serde_json::to_string(&fields)
}

/// Returns a checkpoint's header, or `None` if it is damaged. A header from the first release has
/// no checksum, and is taken as it is.
pub fn read(file: &TensorFile) -> Option<Value> {
    let mut fields: Map<String, Value> = serde_json::from_str(file.metadata(METADATA_KEY)?).ok()?;
    let stored = fields.shift_remove(CHECKSUM_FIELD);
    let found = checksum(&fields).ok()?;
    stored.is_none_or(|stored| stored == found).then_some(fields.into())
}

/// Returns the rules by which a run has read its data, from the first of its checkpoints whose
/// header is intact.
pub fn reader_version(mut checkpoints: impl Iterator<Item = PathBuf>) -> Option<ReaderVersion> {
    let header = checkpoints.find_map(|path| read(&TensorFile::open(&path).ok()?))?;
    let recorded = Option::deserialize(&header["state"]["reader_version"]).ok()?;
    Some(recorded.unwrap_or(ReaderVersion::V1))
}
