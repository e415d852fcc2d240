//! Writes the GGUF container, version 3: typed metadata, a table of tensors, and their data.

use std::io::{self, Write};

use tch::Tensor;

use super::blocks::Encoding;

const ALIGNMENT: usize = 32;
/// A tensor is encoded in chunks of this many elements, to bound the memory in use.
const ELEMENTS_AT_ONCE: i64 = 1 << 22;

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

    /// Adds a tensor to the table. The tensors' data must be written in the same order.
    pub fn add_tensor(&mut self, name: &str, shape: &[i64], encoding: Encoding) {
        name.append_to(&mut self.table);
        (shape.len() as u32).append_to(&mut self.table);
        shape.iter().rev().for_each(|&size| (size as u64).append_to(&mut self.table));
        (encoding as u32).append_to(&mut self.table);
        (self.data_bytes as u64).append_to(&mut self.table);
        self.data_bytes +=
            encoding.bytes(shape.iter().product::<i64>() as usize).next_multiple_of(ALIGNMENT);
        self.tensors += 1;
    }

    pub fn write(self, file: &mut impl Write) -> io::Result<()> {
        let counts = [self.tensors, self.keys].map(u64::to_le_bytes).concat();
        let mut bytes =
            [b"GGUF".as_slice(), &3_u32.to_le_bytes(), &counts, &self.metadata, &self.table]
                .concat();
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        file.write_all(&bytes)
    }
}

pub fn write_tensor(file: &mut impl Write, tensor: &Tensor, encoding: Encoding) -> io::Result<()> {
    for part in tensor.reshape([-1]).split(ELEMENTS_AT_ONCE, 0) {
        file.write_all(&encoding.encode(&part))?;
    }
    let bytes = encoding.bytes(tensor.numel());
    file.write_all(&[0; ALIGNMENT][..bytes.next_multiple_of(ALIGNMENT) - bytes])
}
