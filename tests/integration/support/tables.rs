//! Writes tables in binary formats.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::Schema;
use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

/// Encodes `rows` as Parquet. The first row is the header.
pub fn parquet(rows: &[Vec<String>], compression: Compression) -> Vec<u8> {
    let fields =
        String::from_iter(rows[0].iter().map(|name| format!("required binary {name} (UTF8);")));
    let schema = Arc::new(parse_message_type(&format!("message table {{ {fields} }}")).unwrap());
    let properties = Arc::new(WriterProperties::builder().set_compression(compression).build());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties).unwrap();
    for rows in rows[1..].chunks(4) {
        let mut group = file.next_row_group().unwrap();
        for at in 0..rows[0].len() {
            let mut column = group.next_column().unwrap().unwrap();
            let cells = Vec::from_iter(rows.iter().map(|row| ByteArray::from(&*row[at])));
            column.typed::<ByteArrayType>().write_batch(&cells, None, None).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    file.into_inner().unwrap()
}

pub fn xlsx(rows: &[Vec<String>]) -> Vec<u8> {
    let mut book = rust_xlsxwriter::Workbook::new();
    book.add_worksheet().write_row_matrix(0, 0, rows).unwrap();
    book.save_to_buffer().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

/// Returns a header and two arithmetic prompts, each with `reply` as its response.
pub fn sums(reply: &str) -> Vec<Vec<String>> {
    [["prompt", "response"], ["1+1", reply], ["2+2", reply]]
        .map(|row| row.map(str::to_owned).into())
        .into()
}

/// Encodes columns in Arrow's stream format or its file format. `features` is the `datasets`
/// library's description of them.
pub fn arrow(columns: Vec<(&str, ArrayRef)>, features: Value, is_stream: bool) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let described = json!({"info": {"features": features}}).to_string();
    let metadata = HashMap::from([("huggingface".to_owned(), described)]);
    let schema = Schema::clone(&batch.schema()).with_metadata(metadata);
    if is_stream {
        let mut writer = StreamWriter::try_new(Vec::new(), &schema).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap()
    } else {
        let mut writer = FileWriter::try_new(Vec::new(), &schema).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap()
    }
}

pub fn strings<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(texts))
}

/// Encodes one row group of the `message` schema. `write` is called for each leaf column in turn.
pub fn nested_parquet(
    message: &str,
    mut write: impl FnMut(usize, &mut SerializedColumnWriter),
) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(message).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    for at in 0.. {
        let Some(mut column) = group.next_column().unwrap() else { break };
        write(at, &mut column);
        column.close().unwrap();
    }
    group.close().unwrap();
    file.into_inner().unwrap()
}
