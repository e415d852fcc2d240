//! Streams an Arrow file: the stream format that `save_to_disk` writes, or the file format, which
//! is also called Feather. A row's line is its number in the file.

use std::fs::File;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Date64Type, Decimal128Type, Decimal256Type, Float16Type, Float32Type, Float64Type,
    Time32MillisecondType, Time32SecondType, Time64MicrosecondType, Time64NanosecondType,
    TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
    TimestampSecondType,
};
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, RecordBatchReader, downcast_integer_array,
    types::ArrowTemporalType,
};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, DataType, FieldRef, Fields, TimeUnit};
use serde_json::Value;

use super::budget::{BYTES_PER_VALUE, Budget};
use super::columnar::{self, Features, METADATA_KEY, Padding};
use super::decoder_thread::{self, damaged};
use super::file::NoteOnce;
use super::{DataFile, Record, Row, Rows};
use crate::msg;
use crate::params::plain;
use crate::util::i18n::{Message, excerpt};

#[derive(Clone, Copy)]
pub enum Framing {
    Stream,
    File,
}

pub fn records(file: &DataFile, framing: Framing) -> Result<Rows<Record>, Message> {
    let bytes = file.entry.seekable()?;
    let file = file.clone();
    decoder_thread::items(&file.entry.name.clone(), move |send| decode(bytes, framing, &file, send))
}

fn decode(
    bytes: File,
    framing: Framing,
    file: &DataFile,
    send: &dyn Fn(Row<Record>) -> bool,
) -> Result<(), Message> {
    let damaged = |error: ArrowError| damaged(&file.entry.name, error);
    let budget = Budget::of(&bytes, &file.entry.name)?;
    let batches: Box<dyn RecordBatchReader> = match framing {
        Framing::Stream => Box::new(StreamReader::try_new_buffered(bytes, None).map_err(damaged)?),
        Framing::File => Box::new(FileReader::try_new_buffered(bytes, None).map_err(damaged)?),
    };
    let schema = batches.schema();
    columnar::check_names(schema.fields().iter().map(|field| &**field.name()), &file.notes);
    let described = schema.metadata().get(METADATA_KEY);
    let features = Features::parse(described.map(|json| &**json), file.version);

    let mut converter =
        Converter { budget, padding: Padding::of(file), unread_type: file.notes.once() };
    let mut line = 0;
    for batch in batches {
        let batch = batch.map_err(damaged)?;
        for at in 0..batch.num_rows() {
            line += 1;
            converter.budget.start_row(line)?;
            let record = converter.fields(schema.fields(), batch.columns(), at)?;
            if !send(Row::new(line, Ok(features.apply(record)))) {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Converts Arrow's values to JSON, in the forms that the Parquet reader gives them.
struct Converter {
    budget: Budget,
    padding: Padding,
    unread_type: NoteOnce,
}

impl Converter {
    fn fields(
        &mut self,
        fields: &Fields,
        columns: &[ArrayRef],
        at: usize,
    ) -> Result<Record, Message> {
        let convert = |(field, column): (&FieldRef, &ArrayRef)| {
            let removed = self.padding.removed;
            let value = self.value(column, at)?;
            self.padding.check(field.name(), removed);
            Ok((field.name().clone(), value))
        };
        fields.iter().zip(columns).map(convert).collect()
    }

    fn items(&mut self, items: ArrayRef) -> Result<Value, Message> {
        (0..items.len()).map(|at| self.value(&items, at)).collect()
    }

    fn text(&mut self, text: &str) -> Result<Value, Message> {
        self.budget.add(text.len()).map(|()| text.into())
    }

    fn value(&mut self, array: &dyn Array, at: usize) -> Result<Value, Message> {
        self.budget.add(BYTES_PER_VALUE)?;
        let budget = &mut self.budget;
        match array.data_type() {
            _ if array.is_null(at) => Ok(Value::Null),
            DataType::Utf8 => self.text(array.as_string::<i32>().value(at)),
            DataType::LargeUtf8 => self.text(array.as_string::<i64>().value(at)),
            DataType::Utf8View => self.text(array.as_string_view().value(at)),
            DataType::Binary => columnar::bytes(array.as_binary::<i32>().value(at), budget),
            DataType::LargeBinary => columnar::bytes(array.as_binary::<i64>().value(at), budget),
            DataType::BinaryView => columnar::bytes(array.as_binary_view().value(at), budget),
            DataType::FixedSizeBinary(_) => {
                columnar::bytes(array.as_fixed_size_binary().value(at), budget)
            }
            DataType::List(_) => self.items(array.as_list::<i32>().value(at)),
            DataType::LargeList(_) => self.items(array.as_list::<i64>().value(at)),
            DataType::FixedSizeList(..) => self.items(array.as_fixed_size_list().value(at)),
            DataType::Struct(fields) => {
                let fields = self.fields(fields, array.as_struct().columns(), at)?;
                Ok(self.padding.remove(fields))
            }
            DataType::Map(..) => {
                let entries = array.as_map().value(at);
                let entry = |at| {
                    let key = plain(&self.value(entries.column(0), at)?);
                    Ok((key, self.value(entries.column(1), at)?))
                };
                (0..entries.len()).map(entry).collect::<Result<Record, _>>().map(Value::from)
            }
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                let key = scalar(dictionary.keys(), at).and_then(|key| key.as_u64());
                key.map_or(Ok(Value::Null), |key| self.value(dictionary.values(), key as usize))
            }
            other => Ok(scalar(array, at).unwrap_or_else(|| {
                let name = || excerpt(&other.to_string());
                self.unread_type.check(|| Some(msg!("data-type-unread", name = name())));
                Value::Null
            })),
        }
    }
}

/// Converts a value of a fixed size. Returns `None` for a type that has no form in JSON.
fn scalar(array: &dyn Array, at: usize) -> Option<Value> {
    const DATE: &str = "%Y-%m-%d";
    const MOMENT_IN_MILLISECONDS: &str = "%Y-%m-%d %H:%M:%S%.3f +00:00";
    const MOMENT: &str = "%Y-%m-%d %H:%M:%S%.6f +00:00";
    Some(match array.data_type() {
        DataType::Null => Value::Null,
        DataType::Boolean => array.as_boolean().value(at).into(),
        DataType::Float16 => {
            columnar::single_precision(array.as_primitive::<Float16Type>().value(at).to_f32())
        }
        DataType::Float32 => {
            columnar::single_precision(array.as_primitive::<Float32Type>().value(at))
        }
        DataType::Float64 => array.as_primitive::<Float64Type>().value(at).into(),
        DataType::Decimal128(..) => {
            columnar::printed(array.as_primitive::<Decimal128Type>().value_as_string(at))
        }
        DataType::Decimal256(..) => {
            columnar::printed(array.as_primitive::<Decimal256Type>().value_as_string(at))
        }
        DataType::Date32 => moment::<Date32Type>(array, at, DATE)?,
        DataType::Date64 => moment::<Date64Type>(array, at, DATE)?,
        DataType::Timestamp(unit, _) => match unit {
            TimeUnit::Second => moment::<TimestampSecondType>(array, at, MOMENT_IN_MILLISECONDS)?,
            TimeUnit::Millisecond => {
                moment::<TimestampMillisecondType>(array, at, MOMENT_IN_MILLISECONDS)?
            }
            TimeUnit::Microsecond => moment::<TimestampMicrosecondType>(array, at, MOMENT)?,
            TimeUnit::Nanosecond => moment::<TimestampNanosecondType>(array, at, MOMENT)?,
        },
        DataType::Time32(TimeUnit::Second) => time::<Time32SecondType>(array, at, "%T%.3f")?,
        DataType::Time32(_) => time::<Time32MillisecondType>(array, at, "%T%.3f")?,
        DataType::Time64(TimeUnit::Microsecond) => {
            time::<Time64MicrosecondType>(array, at, "%T%.6f")?
        }
        DataType::Time64(_) => time::<Time64NanosecondType>(array, at, "%T%.6f")?,
        _ => downcast_integer_array!(
            array => array.value(at).into(),
            _ => return None
        ),
    })
}

fn moment<T: ArrowTemporalType>(array: &dyn Array, at: usize, format: &str) -> Option<Value>
where
    i64: From<<T as ArrowPrimitiveType>::Native>,
{
    Some(array.as_primitive::<T>().value_as_datetime(at)?.format(format).to_string().into())
}

fn time<T: ArrowTemporalType>(array: &dyn Array, at: usize, format: &str) -> Option<Value>
where
    i64: From<<T as ArrowPrimitiveType>::Native>,
{
    Some(array.as_primitive::<T>().value_as_time(at)?.format(format).to_string().into())
}
