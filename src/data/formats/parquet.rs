//! Streams a Parquet file. A row's line is its number in the file.

use std::fs::File;

use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::TreeBuilder;
use serde_json::Value;

use super::budget::{BYTES_PER_VALUE, Budget};
use super::columnar::{self, Features, METADATA_KEY, Padding};
use super::decoder_thread::{self, damaged};
use super::nesting::too_deep;
use super::parquet_lists::ListSizes;
use super::{DataFile, Record, Row, Rows, check_row_size, unpacks_too_large};
use crate::params::plain;
use crate::util::i18n::Message;
use crate::util::limits::limits;

/// Each column buffers this many rows at a time. The number is small because they may be images.
const ROWS_AT_ONCE: usize = 64;

pub fn records(file: &DataFile) -> Result<Rows<Record>, Message> {
    let bytes = file.entry.seekable()?;
    let file = file.clone();
    decoder_thread::items(&file.entry.name.clone(), move |send| decode(bytes, &file, send))
}

fn decode(bytes: File, file: &DataFile, send: &dyn Fn(Row<Record>) -> bool) -> Result<(), Message> {
    let name = &file.entry.name;
    let damaged = |error: ParquetError| damaged(name, error);
    let budget = Budget::of(&bytes, name)?;
    let reader = SerializedFileReader::new(bytes).map_err(damaged)?;
    check_limits(reader.metadata(), name, &budget)?;
    let metadata = reader.metadata().file_metadata();
    let columns = metadata.schema().get_fields().iter().map(|column| column.name());
    columnar::check_names(columns, &file.notes);
    let pairs = metadata.key_value_metadata().into_iter().flatten();
    let described =
        pairs.filter(|pair| pair.key == METADATA_KEY).find_map(|pair| pair.value.as_deref());
    let features = Features::parse(described, file.version);

    let mut converter = Converter { budget, padding: Padding::of(file) };
    let mut line = 0;
    for index in 0..reader.num_row_groups() {
        let group = reader.get_row_group(index).map_err(damaged)?;
        let mut lists = ListSizes::of(&*group).map_err(damaged)?;
        check_row_size(lists.mean(), line + 1)?;
        let builder = TreeBuilder::new().with_batch_size(ROWS_AT_ONCE);
        let mut rows = builder.as_iter(metadata.schema_descr_ptr(), &*group).map_err(damaged)?;
        loop {
            check_row_size(lists.next_row().map_err(damaged)?, line + 1)?;
            let Some(row) = rows.next().transpose().map_err(damaged)? else { break };
            line += 1;
            converter.budget.start_row(line)?;
            if !send(Row::new(line, Ok(features.apply(converter.fields(&row)?)))) {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Checks the limits that the file's metadata can settle.
fn check_limits(metadata: &ParquetMetaData, name: &str, budget: &Budget) -> Result<(), Message> {
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    let size = chunks.map(|chunk| chunk.uncompressed_size() as u64).fold(0, u64::saturating_add);
    if size > limits().max_unpacked_size {
        return Err(unpacks_too_large(name));
    }
    budget.check_file(size)?;
    // A list takes two steps of a column's path.
    let longest_path = 2 * limits().max_nesting as usize + 1;
    let columns = metadata.file_metadata().schema_descr().columns();
    if columns.iter().any(|column| column.path().parts().len() > longest_path) {
        return Err(too_deep());
    }
    Ok(())
}

/// Converts Parquet's values to JSON.
struct Converter {
    budget: Budget,
    padding: Padding,
}

impl Converter {
    fn fields(&mut self, row: &parquet::record::Row) -> Result<Record, Message> {
        let convert = |(name, field): (&String, &Field)| {
            let removed = self.padding.removed;
            let value = self.value(field)?;
            self.padding.check(name, removed);
            Ok((name.clone(), value))
        };
        row.get_column_iter().map(convert).collect()
    }

    fn value(&mut self, field: &Field) -> Result<Value, Message> {
        self.budget.add(BYTES_PER_VALUE)?;
        Ok(match field {
            Field::Null => Value::Null,
            Field::Str(text) => self.budget.add(text.len()).map(|()| text.as_str().into())?,
            Field::Bytes(bytes) => columnar::bytes(bytes.data(), &mut self.budget)?,
            Field::Float(number) => columnar::single_precision(*number),
            Field::Double(number) => (*number).into(),
            Field::Group(row) => self.fields(row).map(|fields| self.padding.remove(fields))?,
            Field::ListInternal(list) => {
                list.elements().iter().map(|item| self.value(item)).collect::<Result<_, _>>()?
            }
            Field::MapInternal(map) => {
                let entry = |(key, held): &(Field, Field)| {
                    Ok((plain(&self.value(key)?), self.value(held)?))
                };
                map.entries().iter().map(entry).collect::<Result<Record, Message>>()?.into()
            }
            other => columnar::printed(other.to_string()),
        })
    }
}
