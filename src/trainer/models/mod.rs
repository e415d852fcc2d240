//! Model families: shared layers, a configuration and weight names. None of them knows of quantization or LoRA.

mod decoder;
mod gpt2;
mod image_model;
#[cfg(test)]
mod image_parity;
mod llama;
mod loader;
#[cfg(test)]
mod parity;

use std::path::PathBuf;

use anyhow::Result;
use nibble::model::Family;
use nibble::params::Params;
use nibble::preflight::Base;

use crate::context::Context;
use crate::tensor_io::Named;
use crate::weight_files::OnProgress;
pub use decoder::{Cache, Decoder};
pub use image_model::{ImageModel, Start};
pub use loader::piecemeal::{Matrix, Piece, Piecemeal, Stock};
use loader::{Loader, Loading};

pub struct Model {
    pub decoder: Decoder,
    /// What trains, under the names that transformers and PEFT give it.
    pub parameters: Named,
    /// The base as quantized, plus what trains.
    pub bytes: u64,
}

/// Quantizes tensor by tensor as it reads.
pub fn load(
    base: &Base,
    weight_files: &[PathBuf],
    params: &Params,
    context: Context,
    on_progress: OnProgress,
) -> Result<Model> {
    let mut loading = Loading::open(weight_files, base.adapter.as_ref(), params, context, on_progress)?;
    loading.already_quantized = base.config.stored_quantization.is_some();
    let load_family = if base.config.family == Family::Gpt2 { gpt2::load } else { llama::load };
    let decoder = load_family(&Loader::root(&loading), &base.config)?;
    Ok(Model { decoder, parameters: loading.parameters.take(), bytes: loading.bytes_kept.get() })
}
