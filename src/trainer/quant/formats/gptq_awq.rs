//! Reads the checkpoints of GPTQ and of AWQ, which give their tensors the same names. In both,
//! `weight = (code − zero_point) · scale`.
//!
//! ```text
//!           GPTQ                           AWQ
//! qweight   int32 [words(in), out]         int32 [in, words(out)]
//! qzeros    int32 [groups, words(out)]     the same
//! scales    float [groups, out]            the same
//! g_idx     int32 [in], each input's group
//! ```

use anyhow::Result;
use nibble::model::stored_quantization::WordLayout;
use nibble::msg;
use nibble::params::Quantization;
use tch::{Kind, Tensor};

use super::blocks::{code_width, scaling_of, unpack_rows, words};
use super::{SharedWeight, Storage, StoredLayer};
use crate::kernels::CodeType;
use crate::runtime::context::Compute;
use crate::runtime::weight_files::WeightFiles;

const CODES: &str = "qweight";
const ZERO_POINTS: &str = "qzeros";
const SCALES: &str = "scales";
const ORDER: &str = "g_idx";

/// AWQ puts each of a word's eight codes at this place in it.
const AWQ_PLACES: [i64; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

pub(super) const STORAGE: Storage =
    Storage { restore, codes_name: CODES, companions: &[ZERO_POINTS, SCALES, ORDER] };

/// Returns the shape of the weight at `path`, if it is in one of these formats.
pub(super) fn stored_shape(files: &WeightFiles, path: &str) -> Result<Option<[i64; 2]>> {
    let layer = StoredLayer { files, path, shape: [0; 2] };
    if !layer.has(CODES) {
        return Ok(None);
    }
    let rows = layer.size(CODES, 0);
    let inputs = match files.stored_quantization()? {
        _ if layer.has(ORDER) => layer.size(ORDER, 0),
        Some(own) if own.word_layout != Some(WordLayout::Awq) => {
            rows * 32 / i64::from(own.settings.quant_bits)
        }
        Some(_) | None => rows,
    };
    Ok(Some([layer.size(SCALES, 1), inputs]))
}

fn restore(
    layer: &StoredLayer,
    _: &Quantization,
    compute: Compute,
) -> Result<Option<SharedWeight>> {
    if !layer.has(CODES) {
        return Ok(None);
    }
    let layout = layer.files.stored_quantization()?.and_then(|own| own.word_layout);
    let layout = layout.ok_or_else(|| msg!("tensor-undeclared-codes", name = layer.path))?;
    let [outputs, inputs] = layer.shape;
    let scales = layer.scales(SCALES)?;
    let (groups, _) = scales.size2().map_err(|_| layer.unreadable())?;
    let zero_words = |bits| layer.words(ZERO_POINTS, [groups, words(outputs, bits)]);
    let (bits, codes, zero_points) = match layout {
        WordLayout::Awq if outputs % 8 > 0 => return Err(layer.unreadable().into()),
        WordLayout::Awq => {
            let codes = unpack_awq(&layer.words(CODES, [inputs, outputs / 8])?)?;
            (4, codes.tr(), unpack_awq(&zero_words(4)?)?)
        }
        WordLayout::Gptq | WordLayout::GptqV2 => {
            let bits = code_width(layer, inputs, layer.size(CODES, 0))?;
            let codes = layer.words(CODES, [words(inputs, bits), outputs])?;
            let zero_points = match layout == WordLayout::Gptq {
                true => unpack_plus_one(&zero_words(bits)?, bits, outputs)?,
                false => unpack_rows(&zero_words(bits)?, bits, outputs)?,
            };
            (bits, unpack_rows(&codes.tr(), bits, inputs)?, zero_points)
        }
    };
    let mut scaling = scaling_of(layer, CodeType::Integer { bits, zero: 0 }, &scales.tr(), ORDER)?;
    if scaling.block[0] > 1 {
        return Err(layer.unreadable().into());
    }
    scaling.zero_points = Some(zero_points.tr());
    Ok(Some(scaling.restored(&codes, compute, layer.files.device())))
}

fn unpack_awq(packed: &Tensor) -> Result<Tensor> {
    let (rows, words) = packed.size2()?;
    let codes = unpack_rows(packed, 4, 8 * words)?.view([-1, 8]);
    Ok(codes.index_select(1, &Tensor::from_slice(&AWQ_PLACES)).view([rows, -1]))
}

/// Unpacks the zero points of GPTQ's first format, which stores each less one. GPTQModel adds the
/// ones to a whole word at once, so that a carry passes to the next zero point, except at 3 bits.
fn unpack_plus_one(packed: &Tensor, bits: u8, count: i64) -> Result<Tensor> {
    let top_code = u32::MAX >> (32 - bits);
    if bits == 3 {
        return Ok((unpack_rows(packed, bits, count)? + 1).bitwise_and(i64::from(top_code)));
    }
    let sums = packed.to_kind(Kind::Int64) + i64::from(u32::MAX / top_code);
    unpack_rows(&sums.to_kind(Kind::Int), bits, count)
}
