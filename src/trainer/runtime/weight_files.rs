//! Finds a model's tensors by name across its safetensors shards.

use std::cell::{Cell, OnceCell};
use std::path::PathBuf;

use anyhow::Result;
use nibble::model::stored_quantization::StoredQuantization;
use nibble::model::{TensorFile, find_tensor};
use nibble::msg;
use safetensors::tensor::TensorInfo;
use tch::{Device, Kind, Tensor};

use crate::runtime::tensor_io;
use crate::runtime::tensor_io::bytes_of;

/// A callback that gets the bytes read and the total. An error from it ends the loading.
pub type OnProgress<'a> = &'a dyn Fn(u64, u64) -> Result<()>;

pub struct WeightFiles<'a> {
    files: Vec<TensorFile>,
    device: Device,
    on_progress: OnProgress<'a>,
    bytes: u64,
    bytes_read: Cell<u64>,
    /// This is the `config.json` beside the files, if there is one.
    config: Option<PathBuf>,
    stored_quantization: OnceCell<Option<StoredQuantization>>,
}

impl<'a> WeightFiles<'a> {
    pub fn open(paths: &[PathBuf], device: Device, on_progress: OnProgress<'a>) -> Result<Self> {
        Ok(WeightFiles {
            files: paths.iter().map(|path| TensorFile::open(path)).collect::<Result<_, _>>()?,
            device,
            on_progress,
            bytes: paths.iter().flat_map(std::fs::metadata).map(|metadata| metadata.len()).sum(),
            bytes_read: Cell::new(0),
            config: paths
                .first()
                .map(|path| path.with_file_name("config.json"))
                .filter(|path| path.is_file()),
            stored_quantization: OnceCell::new(),
        })
    }

    pub fn device(&self) -> Device {
        self.device
    }

    /// Whether there are no files, as for a model that starts from random weights.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Returns each tensor's name, its shape, and the kind that it would have as a tensor of
    /// floats.
    pub fn listed(&self) -> Vec<(String, Vec<i64>, Kind)> {
        let of_file = |file: &TensorFile| {
            let describe = |name: String| {
                let info = file.info(&name)?;
                Some((
                    name,
                    info.shape.iter().map(|&size| size as i64).collect(),
                    tensor_io::float_kind(info.dtype),
                ))
            };
            Vec::from_iter(file.names().into_iter().filter_map(describe))
        };
        self.files.iter().flat_map(of_file).collect()
    }

    /// Returns what the configuration beside the files says of their quantization. Some layouts cannot
    /// be told apart by their tensors alone.
    pub fn stored_quantization(&self) -> Result<Option<&StoredQuantization>> {
        if let (None, Some(config)) = (self.stored_quantization.get(), &self.config) {
            let text = std::fs::read_to_string(config)?;
            let config = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
            let stored = StoredQuantization::of_config(&config)?;
            self.stored_quantization.get_or_init(|| stored);
        }
        Ok(self.stored_quantization.get().and_then(Option::as_ref))
    }

    /// Returns the file that holds a tensor, and its name there.
    fn find(&self, name: &str) -> Option<(&TensorFile, String)> {
        find_tensor(&self.files, &nibble::model::vision::stored_name(name))
    }

    /// Returns a tensor's dtype and shape without reading it.
    pub fn info(&self, name: &str) -> Option<&TensorInfo> {
        self.find(name).and_then(|(file, name)| file.info(&name))
    }

    fn count_as_read(&self, tensor: &Tensor) -> Result<()> {
        self.bytes_read.update(|read| read + bytes_of(tensor) as u64);
        (self.on_progress)(self.bytes_read.get(), self.bytes)
    }

    /// Reads a tensor to the host as u8, if there is one of that name whose elements take one byte.
    pub fn bytes(&self, name: &str) -> Result<Option<Tensor>> {
        let Some((file, name)) = self.find(name) else { return Ok(None) };
        let info = file.info(&name).filter(|info| info.dtype.bitsize() == 8);
        let tensor = info.map(|info| tensor_io::read_as(file, info, Kind::Uint8)).transpose()?;
        tensor.iter().try_for_each(|tensor| self.count_as_read(tensor))?;
        Ok(tensor)
    }

    /// Reads a tensor to the device, if there is one of that name. It keeps its stored dtype unless
    /// that is f64, which becomes f32.
    pub fn optional(&self, name: &str) -> Result<Option<Tensor>> {
        let found = self.find(name).map(|(file, name)| tensor_io::read(file, &name));
        let Some(tensor) = found.transpose()?.flatten() else { return Ok(None) };
        self.count_as_read(&tensor)?;
        let tensor =
            if tensor.kind() == Kind::Double { tensor.to_kind(Kind::Float) } else { tensor };
        Ok(Some(tensor.to(self.device)))
    }

    /// Returns the shape of the tensor of that name, if there is one.
    pub fn shape(&self, name: &str) -> Option<Vec<i64>> {
        let (file, name) = find_tensor(&self.files, name)?;
        Some(file.info(&name)?.shape.iter().map(|&size| size as i64).collect())
    }

    /// Reads only one index of a tensor's first axis, such as one expert of a stack, to the device.
    pub fn read_slice(&self, name: &str, index: usize) -> Result<Tensor> {
        let (file, stored_name) =
            find_tensor(&self.files, name).ok_or_else(|| msg!("tensor-missing", name = name))?;
        let tensor = tensor_io::read_slice(file, &stored_name, index)?;
        self.bytes_read.update(|read| read + bytes_of(&tensor) as u64);
        (self.on_progress)(self.bytes_read.get(), self.bytes)?;
        Ok(tensor.to(self.device))
    }

    /// Reads a tensor that must exist and have this shape.
    pub fn read(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        let tensor = self.optional(name)?.ok_or_else(|| msg!("tensor-missing", name = name))?;
        if tensor.size() != shape {
            let found = format!("{:?}", tensor.size());
            let expected = format!("{shape:?}");
            return Err(
                msg!("tensor-shape", name = name, found = found, expected = expected).into()
            );
        }
        Ok(tensor)
    }
}
