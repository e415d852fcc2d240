//! Reads weights by path, checks their shapes, and decides which are quantized and which train.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use nibble::model::TensorFile;
use nibble::params::{self, Params};
use nibble::{msg, random};
use tch::{Kind, Tensor};

use crate::context::{Compute, Context};
use crate::layers::{Linear, Lora, Norm, Weight};
use crate::quant::{self, Dense, Frozen, bytes_of};
use crate::tensor_io::{self, Named};

/// One model being loaded.
pub struct Loading<'a> {
    files: Vec<TensorFile>,
    params: &'a Params,
    context: Context,
    on_progress: &'a dyn Fn(u64, u64) -> Result<()>,
    bytes_in_files: u64,
    bytes_read: Cell<u64>,
    bytes_kept: Cell<u64>,
    parameters: RefCell<Named>,
}

/// A place in the model, such as `model.layers.3.mlp`.
pub struct Loader<'a> {
    loading: &'a Loading<'a>,
    path: String,
}

impl<'a> Loading<'a> {
    pub fn open(
        paths: &[PathBuf],
        params: &'a Params,
        context: Context,
        on_progress: &'a dyn Fn(u64, u64) -> Result<()>,
    ) -> Result<Loading<'a>> {
        Ok(Loading {
            files: paths.iter().map(|path| TensorFile::open(path)).collect::<Result<_, _>>()?,
            params,
            context,
            on_progress,
            bytes_in_files: paths.iter().flat_map(std::fs::metadata).map(|metadata| metadata.len()).sum(),
            bytes_read: Cell::new(0),
            bytes_kept: Cell::new(0),
            parameters: RefCell::default(),
        })
    }

    pub fn root(&'a self) -> Loader<'a> {
        Loader { loading: self, path: String::new() }
    }

    pub fn finish(self) -> (Named, u64) {
        (self.parameters.into_inner(), self.bytes_kept.get())
    }

    fn count_kept(&self, bytes: usize) {
        self.bytes_kept.update(|kept| kept + bytes as u64);
    }
}

impl<'a> Loader<'a> {
    pub fn at(&self, name: impl std::fmt::Display) -> Loader<'a> {
        let path = if self.path.is_empty() { name.to_string() } else { format!("{}.{name}", self.path) };
        Loader { loading: self.loading, path }
    }

    pub fn context(&self) -> Context {
        self.loading.context
    }

    /// The tensor at this very path, on the device, in its stored dtype.
    fn read(&self, shape: &[i64]) -> Result<Tensor> {
        let loading = self.loading;
        // A checkpoint of the model without its head lacks the first part of each name.
        let bare = self.path.split_once('.').map_or("", |(_, rest)| rest);
        let mut candidates =
            [&*self.path, bare].into_iter().flat_map(|name| loading.files.iter().map(move |file| (file, name)));
        let found = candidates.find_map(|(file, name)| tensor_io::read(file, name).transpose());
        let tensor = found.ok_or_else(|| msg!("tensor-missing", name = &self.path))??;
        if tensor.size() != shape {
            let (found, expected) = (format!("{:?}", tensor.size()), format!("{shape:?}"));
            return Err(msg!("tensor-shape", name = &self.path, found = found, expected = expected).into());
        }
        loading.bytes_read.update(|read| read + bytes_of(&tensor) as u64);
        (loading.on_progress)(loading.bytes_read.get(), loading.bytes_in_files)?;
        Ok(tensor.to(loading.context.device))
    }

    fn trainable(&self, initial: Tensor) -> Tensor {
        let tensor = initial.to(self.context().device).set_requires_grad(true);
        self.loading.count_kept(bytes_of(&tensor));
        self.loading.parameters.borrow_mut().push((self.path.clone(), tensor.shallow_clone()));
        tensor
    }

    /// A gain or a bias, in f32.
    fn vector(&self, length: i64) -> Result<Tensor> {
        let stored = self.read(&[length])?;
        self.loading.count_kept(bytes_of(&stored));
        Ok(stored.to_kind(Kind::Float))
    }

    pub fn norm(&self, features: i64, eps: f64) -> Result<Norm> {
        Ok(Norm { weight: self.at("weight").vector(features)?, eps })
    }

    /// An embedding or an output head. These are never quantized.
    pub fn table(&self, rows: i64, features: i64) -> Result<Tensor> {
        let table = self.at("weight").read(&[rows, features])?;
        self.loading.count_kept(bytes_of(&table));
        Ok(table)
    }

    pub fn head(&self, table: Tensor) -> Weight {
        Weight::Frozen(Rc::new(Dense { weight: table, compute: Compute::F32 }))
    }

    pub fn linear(&self, inputs: i64, outputs: i64, has_bias: bool) -> Result<Linear> {
        let params = self.loading.params;
        let weight = self.at("weight").read(&[outputs, inputs])?;
        let frozen: Rc<dyn Frozen> = quant::quantize(&weight, &params.quantization, self.context())
            .unwrap_or_else(|| Rc::new(Dense { weight, compute: Compute::F32 }));
        self.loading.count_kept(frozen.bytes());
        let targeted =
            params::entries(&params.tuning.target_modules).any(|entry| params::names_module(entry, &self.path));
        Ok(Linear {
            weight: Weight::Frozen(frozen),
            bias: has_bias.then(|| self.at("bias").vector(outputs)).transpose()?,
            lora: targeted.then(|| self.lora(inputs, outputs)),
        })
    }

    /// As PEFT starts it: `down` uniform in ±1/√inputs, `up` zero.
    fn lora(&self, inputs: i64, outputs: i64) -> Lora {
        let Params { job, tuning, .. } = self.loading.params;
        let rank = i64::from(tuning.lora_rank);
        let stream = random::stream(job.seed.into(), &self.path, 0);
        let down = tensor_io::uniform(&[rank, inputs], (inputs as f32).powf(-0.5), stream);
        Lora {
            down: self.at("lora_A.weight").trainable(down),
            up: self
                .at("lora_B.weight")
                .trainable(Tensor::zeros([outputs, rank], (Kind::Float, self.context().device))),
            scale: tuning.lora_alpha / rank as f64,
            dropout: tuning.lora_dropout,
        }
    }
}
