//! Model families: shared layers, a configuration and weight names. None of them knows of quantization or LoRA.

mod decoder;
mod detr;
mod encoder;
mod from_spec;
mod image_model;
#[cfg(test)]
mod image_parity;
mod layer_model;
mod layer_modules;
mod loader;
mod mlp;
mod network;
#[cfg(test)]
mod parity;
mod t5;
mod tower;
mod trees;

use std::path::PathBuf;

use anyhow::Result;
use nibble::model::BaseModel;
use nibble::model::architecture::Architecture;
use nibble::params::Params;
use tch::{Kind, Tensor};

use crate::runtime::context::Context;
use crate::runtime::tensor_io::Named;
use crate::runtime::weight_files::OnProgress;
pub use decoder::{Cache, Decoder};
pub use image_model::ImageModel;
pub use layer_model::{LayerModel, Start};
pub use loader::tensor_stream::{Matrix, TensorEntry, TensorSources, TensorStream};
use loader::{Loader, Loading};
pub use mlp::Mlp;
pub use network::{Body, Network, Sequences};
pub use t5::T5;
pub use tower::{ImageInput, Tower};
pub use trees::Trees;

pub struct Model {
    pub decoder: Decoder,
    /// What trains, under the names that transformers and PEFT give it.
    pub parameters: Named,
    /// The base as quantized, plus what trains.
    pub bytes: u64,
}

/// Quantizes tensor by tensor as it reads.
pub fn load(
    base: &BaseModel,
    weight_files: &[PathBuf],
    params: &Params,
    context: Context,
    on_progress: OnProgress,
) -> Result<Model> {
    let loading = open(base, weight_files, params, context, on_progress)?;
    let Architecture::Decoder(spec) = &base.config.architecture else {
        unreachable!("only a decoder suits a task that writes text")
    };
    let decoder = decoder::load(&Loader::root(&loading), &base.config, spec)?;
    Ok(Model { decoder, parameters: loading.parameters.take(), bytes: loading.bytes_kept.get() })
}

fn open<'a>(
    base: &BaseModel,
    weight_files: &[PathBuf],
    params: &'a Params,
    context: Context,
    on_progress: OnProgress<'a>,
) -> Result<Loading<'a>> {
    let loading = Loading::open(weight_files, base.adapter.as_ref(), params, context, on_progress)?;
    Ok(Loading { already_quantized: base.config.stored_quantization.is_some(), ..loading })
}

/// Rows of an embedding, in f32.
fn look_up(table: &Tensor, indices: &Tensor) -> Tensor {
    Tensor::embedding(table, indices, -1, false, false).to_kind(Kind::Float)
}
