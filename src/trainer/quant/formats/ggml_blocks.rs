//! ggml's blocks in a safetensors file, which is how a `qat` run for llama.cpp keeps its result.
//! `weight` holds each row's bytes as GGUF would, and `weight.ggml_type` the type's number.

use std::rc::Rc;

use anyhow::Result;
use nibble::model::low_bit::{GgmlType, Grid, GridMatrix};
use nibble::msg;
use nibble::params::Quantization;
use tch::Tensor;

use super::{FrozenFormat, SharedWeight, Storage, StoredLayer, quantize_to_grid};
use crate::quant::{GridWeight, QuantizedWeight};
use crate::runtime::context::Compute;
use crate::runtime::tensor_io::{NamedTensors, to_bytes};
use crate::runtime::weight_files::WeightFiles;

const TYPE: &str = "weight.ggml_type";

pub(super) const FORMAT: FrozenFormat = FrozenFormat {
    // The first stage of `qat` tunes its adapter on Q8_0, which is all but lossless.
    quantize: |weight, _, compute| quantize_to_grid(weight, &[Grid::Ggml(GgmlType::Q8_0)], compute),
    storage: Storage { restore, codes_name: "weight", companions: &[TYPE] },
};

fn restore(
    layer: &StoredLayer,
    _: &Quantization,
    compute: Compute,
) -> Result<Option<SharedWeight>> {
    let Some(matrix) = read(layer.files, layer.path)? else { return Ok(None) };
    let weight = GridWeight::new(&matrix, compute, layer.files.device());
    if weight.shape() != layer.shape {
        return Err(layer.wrong_shape(&weight.shape()).into());
    }
    Ok(Some(Rc::new(weight)))
}

pub(super) fn stored(ggml_type: GgmlType, matrix: &GridMatrix) -> NamedTensors {
    let blocks = Tensor::from_slice(&ggml_type.pack(&matrix.rows));
    vec![
        ("weight".into(), blocks.view([matrix.rows.len() as i64, -1])),
        (TYPE.into(), Tensor::from_slice(&[ggml_type as i64])),
    ]
}

pub(super) fn read(files: &WeightFiles, path: &str) -> Result<Option<GridMatrix>> {
    let Some(number) = files.optional(&format!("{path}.{TYPE}"))? else { return Ok(None) };
    let name = format!("{path}.weight");
    let damaged = || msg!("tensor-unreadable-codes", name = &name);
    let ggml_type = number.f_int64_value(&[0]).ok().and_then(GgmlType::from_number);
    let (ggml_type, blocks) = ggml_type.zip(files.optional(&name)?).ok_or_else(damaged)?;
    let row_bytes = blocks.size2().map_err(|_| damaged())?.1 as usize;
    if row_bytes == 0 || !row_bytes.is_multiple_of(ggml_type.block_bytes()) {
        return Err(damaged().into());
    }
    let width = row_bytes / ggml_type.block_bytes() * ggml_type.spec().block;
    Ok(Some(ggml_type.unpack(&to_bytes(&blocks), width)))
}
