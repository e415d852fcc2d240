//! Weights that a checkpoint already holds in bitsandbytes' format.

use std::rc::Rc;

use anyhow::Result;
use nibble::msg;
use nibble::params::{QuantType, Quantization};
use serde_json::Value;
use tch::{Kind, Tensor};

use super::Frozen;
use super::dynamic_map::{self, DynamicMap};
use super::four_bit::{FourBit, Scales};
use super::int8::Int8;
use crate::context::Compute;
use crate::kernels::four_bit::{BLOCK, Codebook};
use crate::weight_files::WeightFiles;

/// The `[out, in]` weight of the layer at `path`; `None` if it was left in float.
pub fn restore(
    files: &WeightFiles,
    path: &str,
    shape: [i64; 2],
    settings: &Quantization,
    compute: Compute,
) -> Result<Option<Rc<dyn Frozen>>> {
    let weight = format!("{path}.weight");
    if files.optional(&format!("{path}.SCB"))?.is_some() {
        let (codes, scales) = (files.read(&weight, &shape)?, files.read(&format!("{path}.SCB"), &shape[..1])?);
        return Ok(Some(Rc::new(Int8 {
            codes: codes.to_kind(Kind::Int8),
            scales: scales.to_kind(Kind::Float),
            threshold: settings.llm_int8_threshold,
            compute,
        })));
    }
    let mut states =
        QuantType::ALL.iter().map(|kind| files.optional(&format!("{weight}.quant_state.bitsandbytes__{kind}")));
    let Some(state) = states.find_map(Result::transpose).transpose()? else { return Ok(None) };
    let state: Value = serde_json::from_slice(&Vec::<u8>::try_from(state)?)?;

    let count = (shape[0] * shape[1]) as usize;
    let blocks = count.div_ceil(BLOCK);
    // `bnb_4bit_quant_storage` may have relabelled the bytes as another dtype.
    let codes = files.optional(&weight)?.map(|codes| codes.view([-1]).view_dtype(Kind::Uint8));
    let usual = state["blocksize"] == BLOCK && state["shape"] == Value::from(&shape[..]);
    let Some(codes) = codes.filter(|codes| usual && codes.numel() == count.div_ceil(2)) else {
        return Err(msg!("tensor-quant-state", name = weight, state = state.to_string()).into());
    };
    let part = |name: &str, length: usize| files.read(&format!("{weight}.{name}"), &[length as i64]);
    let floats = |name: &str, length: usize| part(name, length).map(|tensor: Tensor| tensor.to_kind(Kind::Float));
    let scales = match state["nested_offset"].as_f64() {
        None => Scales::Exact(floats("absmax", blocks)?),
        Some(mean) => Scales::Nested {
            indices: part("absmax", blocks)?.to_kind(Kind::Uint8),
            scales: floats("nested_absmax", blocks.div_ceil(dynamic_map::BLOCK as usize))?,
            map: DynamicMap { levels: floats("nested_quant_map", 256)? },
            mean,
        },
    };
    let levels = Vec::<f32>::try_from(floats("quant_map", 16)?)?;
    let codebook = Codebook::new(std::array::from_fn(|code| levels[code]));
    Ok(Some(Rc::new(FourBit { codes, scales, codebook, shape, compute })))
}
