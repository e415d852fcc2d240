//! A safetensors file whose tensors are made one by one. The crate's own writer needs all their sizes first.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde_json::{Value, json};
use tch::Tensor;

use crate::runtime::tensor_io::{Named, bytes_of, dtype_of, to_bytes};

const ALIGNMENT: usize = 8;
/// In the header, beside its name.
const BYTES_PER_TENSOR: usize = 140;

pub struct SafetensorsWriter {
    file: File,
    header: Value,
    /// What the header does not fill is spaces, as the format allows.
    header_bytes: usize,
    data_bytes: usize,
    /// Those whose length would leave the next one unaligned. They go last.
    uneven: Named,
}

impl SafetensorsWriter {
    /// For at most one tensor for each of `names`, or one of a name not much longer.
    pub fn create<'a>(
        path: &Path,
        names: impl Iterator<Item = &'a str>,
    ) -> io::Result<SafetensorsWriter> {
        let header_bytes = names
            .map(|name| name.len() + BYTES_PER_TENSOR)
            .sum::<usize>()
            .next_multiple_of(ALIGNMENT);
        let mut file = File::create(path)?;
        file.write_all(&(header_bytes as u64).to_le_bytes())?;
        file.seek(SeekFrom::Current(header_bytes as i64))?;
        let header = json!({"__metadata__": {"format": "pt"}});
        Ok(SafetensorsWriter { file, header, header_bytes, data_bytes: 0, uneven: Vec::new() })
    }

    pub fn add(&mut self, name: String, tensor: Tensor) -> io::Result<()> {
        if bytes_of(&tensor).is_multiple_of(ALIGNMENT) {
            return self.write(name, &tensor);
        }
        self.uneven.push((name, tensor));
        Ok(())
    }

    fn write(&mut self, name: String, tensor: &Tensor) -> io::Result<()> {
        let offsets = [self.data_bytes, self.data_bytes + bytes_of(tensor)];
        self.header[name] =
            json!({"dtype": dtype_of(tensor), "shape": tensor.size(), "data_offsets": offsets});
        self.data_bytes = offsets[1];
        self.file.write_all(&to_bytes(&tensor.contiguous()))
    }

    pub fn finish(mut self) -> io::Result<()> {
        let mut uneven = std::mem::take(&mut self.uneven);
        uneven.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.kind().elt_size_in_bytes()));
        uneven.into_iter().try_for_each(|(name, tensor)| self.write(name, &tensor))?;
        let mut header = self.header.to_string().into_bytes();
        assert!(header.len() <= self.header_bytes, "the header has outgrown its room");
        header.resize(self.header_bytes, b' ');
        self.file.write_all_at(&header, 8)
    }
}
