//! Rounding to 8-bit floats (E4M3) with one scale for each block of 128 × 128 weights, which must match
//! transformers' `Fp8Quantize`. Where that leaves a matrix in float because the blocks do not divide
//! it, this gives it smaller last blocks, as DeepSeek's checkpoints have.

use std::rc::Rc;

use tch::{Kind, Tensor};

use super::blocks::blocks_in;
use super::{FrozenFormat, SharedWeight, scaled_codes};
use crate::kernels::CodeType;
use crate::quant::{ScaledWeight, Scaling, shape_of};
use crate::runtime::context::Compute;

pub const BLOCK: i64 = 128;
const LARGEST_LEVEL: f64 = 448.0;

pub(super) const FORMAT: FrozenFormat = FrozenFormat {
    quantize: |weight, _, compute| quantize(weight, compute),
    storage: scaled_codes::STORAGE,
};

fn quantize(weight: &Tensor, compute: Compute) -> SharedWeight {
    let shape @ [outputs, inputs] = shape_of(weight);
    let [down, across] = blocks_in(shape, [BLOCK; 2]);
    let padding = [0, across * BLOCK - inputs, 0, down * BLOCK - outputs];
    let blocks = weight.to_kind(Kind::Float).constant_pad_nd(padding);
    let blocks = blocks.reshape([down, BLOCK, across, BLOCK]);
    let largest = blocks.abs().amax([1, 3], true);
    let gains = (largest.reciprocal() * LARGEST_LEVEL).masked_fill(&largest.eq(0.0), 1.0);
    let levels = (blocks * &gains).clamp_(-LARGEST_LEVEL, LARGEST_LEVEL);
    let codes = levels.to_kind(Kind::Float8e4m3fn).view_dtype(Kind::Uint8);
    let codes = codes.reshape([down * BLOCK, -1]).narrow(0, 0, outputs).narrow(1, 0, inputs);
    let scales = gains.reciprocal().reshape([down, across]);
    let scaling = Scaling::symmetric(CodeType::E4m3, [BLOCK; 2], scales);
    Rc::new(ScaledWeight::new(&codes, scaling, compute))
}
