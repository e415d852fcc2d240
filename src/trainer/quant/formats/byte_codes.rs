//! Reads the checkpoints that store one byte for each weight: FP8, and compressed-tensors'
//! `float-quantized` and `int-quantized` formats. `weight = (code − zero_point) · scale`.
//!
//! ```text
//! weight              float8_e4m3fn or int8 [out, in]
//! weight_scale        one scale for the matrix, for each row, or for each block
//! weight_scale_inv    the same, under the name that DeepSeek and transformers give it
//! weight_zero_point   int8, in the shape of the scales, for asymmetric integers
//! ```

use anyhow::Result;
use nibble::params::Quantization;
use safetensors::Dtype;
use tch::Tensor;

use super::blocks::scaling_of;
use super::compressed_tensors::{ORDER, SCALES, ZERO_POINTS};
use super::{SharedWeight, Storage, StoredLayer};
use crate::kernels::CodeType;
use crate::runtime::context::Compute;
use crate::runtime::weight_files::WeightFiles;

const FP8_SCALES: &str = "weight_scale_inv";

pub(super) const STORAGE: Storage = Storage {
    restore,
    codes_name: "weight",
    companions: &[FP8_SCALES, SCALES, ZERO_POINTS, ORDER],
};

/// Turns the bytes of int8 values into codes that are 128 greater.
fn unsigned(bytes: &Tensor) -> Tensor {
    bytes.bitwise_xor(0x80)
}

/// Returns the shape of the weight at `path`, if it takes one byte for each weight, as LLM.int8's
/// also does.
pub(super) fn stored_shape(files: &WeightFiles, path: &str) -> Result<Option<[i64; 2]>> {
    let info = files.info(&format!("{path}.weight"));
    Ok(match info.map(|info| (info.dtype, &info.shape[..])) {
        Some((Dtype::F8_E4M3 | Dtype::I8, &[outputs, inputs])) => {
            Some([outputs as i64, inputs as i64])
        }
        _ => None,
    })
}

fn restore(
    layer: &StoredLayer,
    _: &Quantization,
    compute: Compute,
) -> Result<Option<SharedWeight>> {
    let code_type = match layer.dtype("weight") {
        Some(Dtype::F8_E4M3) => CodeType::E4m3,
        Some(Dtype::I8) => CodeType::Integer { bits: 8, zero: 128 },
        _ => return Ok(None),
    };
    let name = [FP8_SCALES, SCALES].into_iter().find(|name| layer.has(name));
    let scales = layer.scales(name.ok_or_else(|| layer.unreadable())?)?;
    let mut scaling = scaling_of(layer, code_type, &scales, ORDER)?;
    let mut codes = layer.bytes("weight")?;
    if codes.size() != layer.shape {
        return Err(layer.wrong_shape(&codes.size()).into());
    }
    if code_type != CodeType::E4m3 {
        codes = unsigned(&codes);
    }
    // Older checkpoints of a symmetric scheme hold zero points that are all zero.
    let zero_points = layer.has(ZERO_POINTS).then(|| layer.bytes(ZERO_POINTS)).transpose()?;
    if let Some(zero_points) = zero_points.filter(|own| own.any().int64_value(&[]) != 0) {
        let is_int8 = ["weight", ZERO_POINTS].map(|name| layer.dtype(name)) == [Some(Dtype::I8); 2];
        if !is_int8 || zero_points.size() != scales.size() {
            return Err(layer.unreadable().into());
        }
        scaling.code_type = CodeType::Integer { bits: 8, zero: 0 };
        scaling.zero_points = Some(unsigned(&zero_points).reshape_as(&scaling.scales));
    }
    Ok(Some(scaling.restored(&codes, compute, layer.files.device())))
}
