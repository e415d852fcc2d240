//! Writes the GGUF container, version 3: typed metadata, a table of tensors, and their data.

use std::io::{self, Seek, Write};

use nibble::model::low_bit::{GgmlType, Grid};

const ALIGNMENT: usize = 32;

/// How a tensor's elements are stored.
#[derive(Clone, Copy)]
pub enum Encoding {
    F32,
    F16,
    Blocks(GgmlType),
}

impl Encoding {
    /// Returns the encoding's number in ggml's `ggml_type`.
    fn number(self) -> u32 {
        match self {
            Encoding::F32 => 0,
            Encoding::F16 => 1,
            Encoding::Blocks(ggml_type) => ggml_type as u32,
        }
    }

    pub fn bytes(self, shape: &[i64]) -> usize {
        let count = shape.iter().product::<i64>() as usize;
        match self {
            Encoding::F32 => 4 * count,
            Encoding::F16 => 2 * count,
            Encoding::Blocks(ggml_type) => Grid::Ggml(ggml_type).bytes(count),
        }
    }
}

/// A value of the metadata, which has a number for its type.
pub trait Typed {
    const TYPE: u32;

    fn append_to(&self, bytes: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty = $type:literal),*) => {$(
        impl Typed for $number {
            const TYPE: u32 = $type;

            fn append_to(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        }
    )*};
}
numbers!(u32 = 4, i32 = 5, f32 = 6, u64 = 10);

impl Typed for bool {
    const TYPE: u32 = 7;

    fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }
}

impl Typed for &str {
    const TYPE: u32 = 8;

    fn append_to(&self, bytes: &mut Vec<u8>) {
        (self.len() as u64).append_to(bytes);
        bytes.extend(self.as_bytes());
    }
}

impl<T: Typed> Typed for Vec<T> {
    const TYPE: u32 = 9;

    fn append_to(&self, bytes: &mut Vec<u8>) {
        T::TYPE.append_to(bytes);
        (self.len() as u64).append_to(bytes);
        self.iter().for_each(|item| item.append_to(bytes));
    }
}

/// The metadata and the table of tensors, which come before the tensors' data.
#[derive(Default)]
pub struct Header {
    keys: u64,
    metadata: Vec<u8>,
    tensors: u64,
    table: Vec<u8>,
    data_bytes: usize,
}

impl Header {
    pub fn set<T: Typed>(&mut self, key: &str, value: T) {
        key.append_to(&mut self.metadata);
        T::TYPE.append_to(&mut self.metadata);
        value.append_to(&mut self.metadata);
        self.keys += 1;
    }

    /// Adds a tensor to the table, and returns its offset. The tensors' data must be written in the same order.
    pub fn add_tensor(&mut self, name: &str, shape: &[i64], encoding: Encoding) -> usize {
        let offset = self.data_bytes;
        name.append_to(&mut self.table);
        (shape.len() as u32).append_to(&mut self.table);
        shape.iter().rev().for_each(|&size| (size as u64).append_to(&mut self.table));
        encoding.number().append_to(&mut self.table);
        (self.data_bytes as u64).append_to(&mut self.table);
        self.data_bytes += encoding.bytes(shape).next_multiple_of(ALIGNMENT);
        self.tensors += 1;
        offset
    }

    /// Writes the header, and returns its length.
    pub fn write(self, file: &mut impl Write) -> io::Result<usize> {
        let counts = [self.tensors, self.keys].map(u64::to_le_bytes).concat();
        let mut bytes =
            [b"GGUF".as_slice(), &3_u32.to_le_bytes(), &counts, &self.metadata, &self.table]
                .concat();
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        file.write_all(&bytes).map(|()| bytes.len())
    }
}

/// Pads the file after a tensor's data, so that the next tensor is aligned.
pub fn pad(file: &mut (impl Write + Seek)) -> io::Result<()> {
    let written = file.stream_position()? as usize;
    file.write_all(&[0; ALIGNMENT][..written.next_multiple_of(ALIGNMENT) - written])
}
