//! Model families: shared layers, a configuration and weight names. None of them knows of quantization or LoRA.

mod decoder;
mod llama;
mod loader;
#[cfg(test)]
mod parity;

use std::path::PathBuf;

use anyhow::Result;
use nibble::model::DecoderConfig;
use nibble::params::Params;

use crate::context::Context;
use crate::tensor_io::Named;
pub use decoder::{Cache, Decoder};
use loader::Loading;

pub struct Model {
    pub decoder: Decoder,
    /// What trains, under the names that transformers and PEFT give it.
    pub parameters: Named,
    /// The base as quantized, plus what trains.
    pub bytes: u64,
}

/// Quantizes tensor by tensor as it reads. `on_progress` is told the bytes read and in all.
pub fn load(
    config: &DecoderConfig,
    weight_files: &[PathBuf],
    params: &Params,
    context: Context,
    on_progress: &dyn Fn(u64, u64) -> Result<()>,
) -> Result<Model> {
    let loading = Loading::open(weight_files, params, context, on_progress)?;
    let decoder = llama::load(&loading.root(), config)?;
    let (parameters, bytes) = loading.finish();
    Ok(Model { decoder, parameters, bytes })
}
