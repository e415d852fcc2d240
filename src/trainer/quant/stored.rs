//! Quantized weights in a checkpoint: in bitsandbytes' formats, or for HQQ in Nibble's own.

use std::rc::Rc;

use anyhow::Result;
use nibble::msg;
use nibble::params::{QuantType, Quantization};
use serde_json::{Value, json};
use tch::{Kind, Tensor};

use super::QuantizedWeight;
use super::bit_packing::PackedCodes;
use super::dynamic_map::{self, DynamicMap};
use super::four_bit::{FourBit, Scales};
use super::hqq::Hqq;
use super::int8::Int8;
use crate::kernels::four_bit::{BLOCK, Codebook};
use crate::runtime::context::Compute;
use crate::runtime::tensor_io::{Named, dtype_name};
use crate::runtime::weight_files::WeightFiles;

/// The `[out, in]` weight of the layer at `path`; `None` if it was left in float.
pub fn restore(
    files: &WeightFiles,
    path: &str,
    shape: [i64; 2],
    settings: &Quantization,
    compute: Compute,
) -> Result<Option<Rc<dyn QuantizedWeight>>> {
    let weight = format!("{path}.weight");
    if files.optional(&format!("{path}.SCB"))?.is_some() {
        let (codes, scales) =
            (files.read(&weight, &shape)?, files.read(&format!("{path}.SCB"), &shape[..1])?);
        return Ok(Some(Rc::new(Int8 {
            codes: codes.to_kind(Kind::Int8),
            scales: scales.to_kind(Kind::Float),
            threshold: settings.llm_int8_threshold,
            compute,
        })));
    }
    if files.optional(&format!("{weight}.steps"))?.is_some() {
        return Ok(Some(Rc::new(hqq(files, &weight, shape, settings, compute)?)));
    }
    let mut states = QuantType::ALL
        .iter()
        .map(|kind| files.optional(&format!("{weight}.quant_state.bitsandbytes__{kind}")));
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
    let part =
        |name: &str, length: usize| files.read(&format!("{weight}.{name}"), &[length as i64]);
    let floats = |name: &str, length: usize| {
        part(name, length).map(|tensor: Tensor| tensor.to_kind(Kind::Float))
    };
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

fn hqq(
    files: &WeightFiles,
    weight: &str,
    shape: [i64; 2],
    settings: &Quantization,
    compute: Compute,
) -> Result<Hqq> {
    let (bits, group_size) = (settings.quant_bits, u64::from(settings.hqq_group_size));
    let groups = ((shape[0] * shape[1]) as u64).div_ceil(group_size);
    let bytes =
        files.read(weight, &[(groups * group_size).div_ceil(8) as i64 * i64::from(bits)])?;
    let per_group = |name| files.read(&format!("{weight}.{name}"), &[groups as i64, 1]);
    Ok(Hqq {
        codes: PackedCodes::from_bytes(
            bytes.to_kind(Kind::Uint8),
            bits,
            (groups * group_size) as i64,
        ),
        steps: per_group("steps")?.to_kind(Kind::Half),
        lowest: per_group("lowest")?.to_kind(Kind::Half),
        group_size: group_size as i64,
        shape,
        compute,
    })
}

pub(super) fn four_bit(weight: &FourBit, kind: QuantType, float: Kind) -> Named {
    let mut state = json!({"quant_type": kind, "blocksize": BLOCK, "dtype": dtype_name(float), "shape": weight.shape});
    let mut parts = vec![("quant_map".to_owned(), Tensor::from_slice(&weight.codebook.levels))];
    let mut add = |name: &str, tensor: &Tensor| parts.push((name.to_owned(), tensor.view([-1])));
    match &weight.scales {
        Scales::Exact(scales) => add("absmax", scales),
        Scales::Nested { indices, scales, mean, map } => {
            add("absmax", indices);
            add("nested_absmax", scales);
            add("nested_quant_map", &map.levels);
            state["nested_blocksize"] = dynamic_map::BLOCK.into();
            (state["nested_dtype"], state["nested_offset"]) = ("float32".into(), (*mean).into());
        }
    }
    add(
        &format!("quant_state.bitsandbytes__{kind}"),
        &Tensor::from_slice(state.to_string().as_bytes()),
    );
    let parts = parts.into_iter().map(|(name, tensor)| (format!("weight.{name}"), tensor));
    parts.chain([("weight".to_owned(), weight.codes.view([-1, 1]))]).collect()
}
