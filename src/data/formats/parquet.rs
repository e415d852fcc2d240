//! Streams a Parquet file. A row's line is its number in the file.

use std::fs::File;

use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;
use serde_json::{Value, json};

use super::decoder_thread::{self, damaged};
use super::nesting::too_deep;
use super::{Record, Row, Rows, check_row_size, unpacks_too_large};
use crate::io::archive::Entry;
use crate::util::i18n::Message;
use crate::util::limits::limits;

/// Bytes that are not text, such as an image's, become an object with this one key.
pub const BASE64_KEY: &str = "base64";
/// Each column buffers this many values at a time. The number is small because they may be images.
const VALUES_AT_ONCE: usize = 64;

pub fn records(entry: &Entry) -> Result<Rows<Record>, Message> {
    let file = entry.seekable()?;
    let name = entry.name.clone();
    decoder_thread::items(&entry.name, move |send| decode(file, &name, send))
}

fn decode(file: File, name: &str, send: &dyn Fn(Row<Record>) -> bool) -> Result<(), Message> {
    let reader = SerializedFileReader::new(file).map_err(|error| damaged(name, error))?;
    let metadata = reader.metadata();
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    if chunks.map(|chunk| chunk.uncompressed_size() as u64).fold(0, u64::saturating_add)
        > limits().max_unpacked_size
    {
        return Err(unpacks_too_large(name));
    }
    // A list takes two steps of a column's path.
    let columns = metadata.file_metadata().schema_descr().columns();
    if columns
        .iter()
        .any(|column| column.path().parts().len() > 2 * limits().max_nesting as usize + 1)
    {
        return Err(too_deep());
    }
    let notes = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    let described =
        notes.filter(|note| note.key == "huggingface").find_map(|note| note.value.as_deref());
    let described: Value =
        described.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();

    for (row, line) in
        RowIter::from_file_into(Box::new(reader)).with_batch_size(VALUES_AT_ONCE).zip(1..)
    {
        let mut text_bytes = 0;
        let record = object(
            &row.map_err(|error| damaged(name, error))?,
            &described["info"]["features"],
            &mut text_bytes,
        );
        check_row_size(text_bytes, line)?;
        if !send(Row::new(line, Ok(record))) {
            break;
        }
    }
    Ok(())
}

fn object(row: &parquet::record::Row, features: &Value, text_bytes: &mut usize) -> Record {
    row.get_column_iter()
        .map(|(name, field)| (name.clone(), value(field, &features[name], text_bytes)))
        .collect()
}

/// Converts a field to JSON. `feature` is the `datasets` library's description of the field, which
/// gives a class's number its name.
fn value(field: &Field, feature: &Value, text_bytes: &mut usize) -> Value {
    let mut text = |text: &str| {
        *text_bytes += text.len();
        Value::from(text)
    };
    match field {
        Field::Null => Value::Null,
        Field::Str(string) => text(string),
        Field::Bytes(bytes) => std::str::from_utf8(bytes.data())
            .map_or_else(|_| json!({BASE64_KEY: BASE64_STANDARD.encode(bytes.data())}), text),
        // The number is converted through text, so that 0.1 does not widen to 0.10000000149.
        Field::Float(number) => number.to_string().parse::<f64>().map_or(Value::Null, Value::from),
        Field::Double(number) => (*number).into(),
        Field::Group(row) => {
            object(row, feature.get("feature").unwrap_or(feature), text_bytes).into()
        }
        Field::ListInternal(list) => {
            let item = feature.get("feature").or(feature.get(0)).unwrap_or(feature);
            list.elements().iter().map(|element| value(element, item, text_bytes)).collect()
        }
        Field::MapInternal(map) => {
            let mut read = |field| value(field, &Value::Null, text_bytes);
            map.entries()
                .iter()
                .map(|(key, held)| (crate::params::plain(&read(key)), read(held)))
                .collect()
        }
        Field::Long(_) | Field::Int(_)
            if feature["_type"] == "ClassLabel" && feature["names"].is_array() =>
        {
            // -1 marks a row with no label.
            field
                .to_string()
                .parse::<usize>()
                .map_or(Value::Null, |class| feature["names"][class].clone())
        }
        // Integers and booleans print as JSON does; dates and times stay text.
        other => {
            serde_json::from_str(&other.to_string()).unwrap_or_else(|_| other.to_string().into())
        }
    }
}
