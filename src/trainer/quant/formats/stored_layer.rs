//! Reads the tensors of one linear layer in a checkpoint.

use anyhow::Result;
use nibble::msg;
use nibble::util::i18n::Message;
use safetensors::Dtype;
use tch::{Device, Kind, Tensor};

use crate::runtime::weight_files::WeightFiles;

/// A linear layer in a checkpoint.
pub struct StoredLayer<'a> {
    pub files: &'a WeightFiles<'a>,
    pub path: &'a str,
    /// The weight's shape is `[out, in]`.
    pub shape: [i64; 2],
}

impl StoredLayer<'_> {
    fn full_name(&self, name: &str) -> String {
        format!("{}.{name}", self.path)
    }

    pub(super) fn dtype(&self, name: &str) -> Option<Dtype> {
        Some(self.files.info(&self.full_name(name))?.dtype)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.dtype(name).is_some()
    }

    /// Whether the layer has a float weight of its own shape. This one lookup spares a model with
    /// thousands of experts one for each format.
    pub(super) fn is_float(&self) -> bool {
        self.files.info(&self.full_name("weight")).is_some_and(|info| {
            [Dtype::F32, Dtype::BF16, Dtype::F16].contains(&info.dtype)
                && info.shape == self.shape.map(|size| size as usize)
        })
    }

    /// Returns the length of one axis of a tensor, or 0 if there is no such tensor or axis.
    pub(super) fn size(&self, name: &str, axis: usize) -> i64 {
        let info = self.files.info(&self.full_name(name));
        info.and_then(|info| info.shape.get(axis)).map_or(0, |&size| size as i64)
    }

    pub(super) fn optional(&self, name: &str) -> Result<Option<Tensor>> {
        self.files.optional(&self.full_name(name))
    }

    pub(super) fn read(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        self.files.read(&self.full_name(name), shape)
    }

    /// Reads a tensor whose elements take one byte each to the host, as u8.
    pub(super) fn bytes(&self, name: &str) -> Result<Tensor> {
        Ok(self.files.bytes(&self.full_name(name))?.ok_or_else(|| self.unreadable())?)
    }

    /// Reads a matrix of 32-bit words to the host.
    pub(super) fn words(&self, name: &str, shape: [i64; 2]) -> Result<Tensor> {
        let words = self.read(name, &shape)?.to(Device::Cpu);
        Ok(Some(words).filter(|own| own.kind() == Kind::Int).ok_or_else(|| self.unreadable())?)
    }

    /// Reads scales to the host: in u8 if they are the exponents of powers of two, and else in f32.
    pub(super) fn scales(&self, name: &str) -> Result<Tensor> {
        if matches!(self.dtype(name), Some(Dtype::U8 | Dtype::F8_E8M0)) {
            return self.bytes(name);
        }
        let scales = self.optional(name)?;
        let scales = scales.ok_or_else(|| msg!("tensor-missing", name = self.full_name(name)))?;
        Ok(scales.to(Device::Cpu).to_kind(Kind::Float))
    }

    pub(super) fn unreadable(&self) -> Message {
        msg!("tensor-unreadable-codes", name = self.path)
    }

    /// Returns the error for a weight that has the shape `found`.
    pub(super) fn wrong_shape(&self, found: &[i64]) -> Message {
        let [found, expected] = [found, &self.shape].map(|shape| format!("{shape:?}"));
        msg!("tensor-shape", name = self.path, found = found, expected = expected)
    }
}
