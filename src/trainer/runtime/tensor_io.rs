//! Reads and writes safetensors files one tensor at a time, and draws seeded random tensors.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::path::Path;

use nibble::model::TensorFile;
use nibble::msg;
use nibble::util::i18n::Message;
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensorError, View};
use tch::{Kind, Tensor};

use crate::ffi::filled;

const KINDS: &[(Dtype, Kind)] = &[
    (Dtype::F32, Kind::Float),
    (Dtype::BF16, Kind::BFloat16),
    (Dtype::F16, Kind::Half),
    (Dtype::F64, Kind::Double),
    (Dtype::U8, Kind::Uint8),
    (Dtype::I8, Kind::Int8),
    (Dtype::I32, Kind::Int),
    (Dtype::I64, Kind::Int64),
];

/// Tensors with their names, in a fixed order.
pub type NamedTensors = Vec<(String, Tensor)>;

/// Reads a tensor to the CPU in its stored dtype. Returns `None` if the file has none of that name.
pub fn read(file: &TensorFile, name: &str) -> Result<Option<Tensor>, Message> {
    let Some(info) = file.info(name) else { return Ok(None) };
    let Some(&(_, kind)) = KINDS.iter().find(|(dtype, _)| *dtype == info.dtype) else {
        return Err(msg!("tensor-dtype", name = name, dtype = info.dtype.to_string()));
    };
    read_as(file, info, kind).map(Some)
}

/// Reads a tensor's bytes to the CPU as elements of `kind`, which must have the stored dtype's size.
pub fn read_as(file: &TensorFile, info: &TensorInfo, kind: Kind) -> Result<Tensor, Message> {
    let bytes = filled::<u8, _>(info.data_offsets.1 - info.data_offsets.0, |bytes| {
        file.read_into(info, 0, bytes)
    })?;
    let shape: Vec<i64> = info.shape.iter().map(|&size| size as i64).collect();
    Ok(bytes.view_dtype(kind).view(&shape[..]))
}

/// Reads one index of the first axis of a tensor that the file has.
pub fn read_slice(file: &TensorFile, name: &str, index: usize) -> Result<Tensor, Message> {
    let info = file.info(name).filter(|info| info.shape.first().is_some_and(|&all| index < all));
    let info = info.ok_or_else(|| msg!("tensor-missing", name = format!("{name}[{index}]")))?;
    let Some(&(_, kind)) = KINDS.iter().find(|(dtype, _)| *dtype == info.dtype) else {
        return Err(msg!("tensor-dtype", name = name, dtype = info.dtype.to_string()));
    };
    let length = (info.data_offsets.1 - info.data_offsets.0) / info.shape[0];
    let bytes = filled::<u8, _>(length, |bytes| file.read_into(info, index * length, bytes))?;
    let shape = Vec::from_iter(info.shape[1..].iter().map(|&size| size as i64));
    Ok(bytes.view_dtype(kind).view(&shape[..]))
}

pub fn dtype_of(tensor: &Tensor) -> Dtype {
    KINDS.iter().find(|(_, kind)| *kind == tensor.kind()).expect("a kind that Nibble makes").0
}

/// Returns the kind in which a tensor of floats is read.
pub fn float_kind(dtype: Dtype) -> Kind {
    match dtype {
        Dtype::BF16 => Kind::BFloat16,
        Dtype::F16 => Kind::Half,
        _ => Kind::Float,
    }
}

/// Returns the name of a float dtype as transformers writes it in `config.json`.
pub fn dtype_name(kind: Kind) -> &'static str {
    match kind {
        Kind::BFloat16 => "bfloat16",
        Kind::Half => "float16",
        _ => "float32",
    }
}

struct Stored<'a> {
    tensor: &'a Tensor,
    shape: Vec<usize>,
}

impl View for Stored<'_> {
    fn dtype(&self) -> Dtype {
        dtype_of(self.tensor)
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        Cow::Owned(to_bytes(self.tensor))
    }

    fn data_len(&self) -> usize {
        bytes_of(self.tensor)
    }
}

pub fn bytes_of(tensor: &Tensor) -> usize {
    tensor.numel() * tensor.kind().elt_size_in_bytes()
}

pub fn to_bytes(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; bytes_of(tensor)];
    tensor.copy_data_u8(&mut bytes, tensor.numel());
    bytes
}

pub fn checksum(tensor: &Tensor) -> u32 {
    crc32c::crc32c(&to_bytes(tensor))
}

/// Writes a safetensors file. It takes only one metadata entry, because several would be written in
/// a random order.
pub fn write(
    path: &Path,
    tensors: &[(String, Tensor)],
    (key, value): (&str, &str),
) -> io::Result<()> {
    let stored = tensors.iter().map(|(name, tensor)| {
        (
            name,
            Stored { tensor, shape: tensor.size().into_iter().map(|size| size as usize).collect() },
        )
    });
    let metadata = HashMap::from([(key.to_owned(), value.to_owned())]);
    // safetensors writes through a temporary file, which only its owner may read.
    let usual_permissions = std::fs::File::create(path)?.metadata()?.permissions();
    safetensors::serialize_to_file(stored, Some(metadata), path).map_err(|error| match error {
        SafeTensorError::IoError(error) => error,
        other => io::Error::other(other),
    })?;
    std::fs::set_permissions(path, usual_permissions)
}

/// Draws values uniformly from `[-bound, bound)`. They are drawn on the host, so every device
/// starts from the same ones.
pub fn uniform(shape: &[i64], bound: f32, mut stream: impl rand::RngExt) -> Tensor {
    let values: Vec<f32> =
        (0..shape.iter().product()).map(|_| (stream.random::<f32>() * 2.0 - 1.0) * bound).collect();
    Tensor::from_slice(&values).view(shape)
}

/// Draws from a normal distribution with mean 0, as `sqrt(2) * deviation * erfinv(u)` for a
/// [`uniform`] `u`.
pub fn normal(shape: &[i64], deviation: f64, stream: impl rand::RngExt) -> Tensor {
    uniform(shape, 1.0 - f32::EPSILON, stream).erfinv() * (std::f64::consts::SQRT_2 * deviation)
}
