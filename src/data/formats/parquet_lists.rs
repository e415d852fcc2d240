//! Measures the lists of a Parquet row before the row is assembled. The `parquet` crate copies each
//! item of a row, however many there are and however little of the file they take.

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::Result;
use parquet::file::reader::RowGroupReader;

use super::budget::BYTES_PER_VALUE;

/// Reads a column's next row, and returns its size in bytes.
type Measure = Box<dyn FnMut() -> Result<usize>>;

/// Reads the repeated columns of a row group a second time, one row at a time.
pub struct ListSizes {
    columns: Vec<Measure>,
    mean: usize,
}

impl ListSizes {
    pub fn of(group: &dyn RowGroupReader) -> Result<ListSizes> {
        let mut columns = Vec::new();
        let mut values = 0_usize;
        for (index, chunk) in group.metadata().columns().iter().enumerate() {
            if chunk.column_descr().max_rep_level() == 0 {
                continue;
            }
            values = values.saturating_add(chunk.num_values() as usize);
            columns.push(match group.get_column_reader(index)? {
                ColumnReader::BoolColumnReader(reader) => measure(reader, |_| 0),
                ColumnReader::Int32ColumnReader(reader) => measure(reader, |_| 0),
                ColumnReader::Int64ColumnReader(reader) => measure(reader, |_| 0),
                ColumnReader::Int96ColumnReader(reader) => measure(reader, |_| 0),
                ColumnReader::FloatColumnReader(reader) => measure(reader, |_| 0),
                ColumnReader::DoubleColumnReader(reader) => measure(reader, |_| 0),
                ColumnReader::FixedLenByteArrayColumnReader(reader) => measure(reader, |_| 0),
                ColumnReader::ByteArrayColumnReader(reader) => measure(reader, text_bytes),
            });
        }
        let rows = group.metadata().num_rows().max(1) as usize;
        Ok(ListSizes { columns, mean: (values / rows).saturating_mul(BYTES_PER_VALUE) })
    }

    /// Returns the mean size of a row's lists without their texts, which the metadata tells.
    pub fn mean(&self) -> usize {
        self.mean
    }

    /// Returns the size of the next row's lists in bytes.
    pub fn next_row(&mut self) -> Result<usize> {
        self.columns.iter_mut().map(|measure| measure()).sum()
    }
}

/// Returns the length of a value that begins as text. Binary values are shared and not copied.
fn text_bytes(value: &ByteArray) -> usize {
    let start = &value.data()[..value.len().min(64)];
    let is_binary = std::str::from_utf8(start).is_err_and(|error| error.error_len().is_some());
    if is_binary { 0 } else { value.len() }
}

fn measure<T: DataType>(mut reader: ColumnReaderImpl<T>, size: fn(&T::T) -> usize) -> Measure {
    let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
    Box::new(move || {
        definitions.clear();
        repetitions.clear();
        values.clear();
        let (_, _, levels) =
            reader.read_records(1, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
        Ok(levels * BYTES_PER_VALUE + values.iter().map(size).sum::<usize>())
    })
}
