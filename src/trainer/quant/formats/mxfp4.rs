//! MXFP4, as gpt-oss stores its experts. A block of 32 four-bit floats shares a scale that is a
//! power of two.

use std::rc::Rc;

use tch::{Kind, Tensor};

use super::SharedWeight;
use crate::kernels::CodeType;
use crate::quant::{ScaledWeight, Scaling};
use crate::runtime::context::Compute;

const BLOCK: i64 = 32;

/// Builds one matrix from its `blocks`, `[out, in / 32, 16]`, and its `scales`, `[out, in / 32]`. Each
/// byte of a block holds two codes, the first in its low half. It returns `None` unless both tensors
/// are u8 and have these shapes.
pub fn mxfp4(blocks: &Tensor, scales: &Tensor, compute: Compute) -> Option<SharedWeight> {
    let (outputs, across) = scales.size2().ok()?;
    let are_bytes = [blocks.kind(), scales.kind()] == [Kind::Uint8; 2];
    if !are_bytes || blocks.size() != [outputs, across, BLOCK / 2] {
        return None;
    }
    let halves = [blocks.bitwise_and(15), blocks.bitwise_right_shift_tensor_scalar(4)];
    let codes = Tensor::stack(&halves, -1).reshape([outputs, across * BLOCK]);
    // The copy lets the tensor of all the experts' scales be freed.
    let scaling = Scaling::symmetric(CodeType::E2m1, [1, BLOCK], scales.copy());
    Some(Rc::new(ScaledWeight::new(&codes, scaling, compute)))
}
