//! What the readers of other libraries' checkpoints share: codes that are packed into 32-bit words,
//! and finding the block of weights that each scale belongs to.

use anyhow::Result;
use nibble::model::low_bit::bitstream;
use rayon::prelude::*;
use tch::{Device, Kind, Tensor};

use super::StoredLayer;
use crate::kernels::CodeType;
use crate::quant::bit_packing::WIDTHS;
use crate::quant::{Scaling, shape_of};

/// Returns the number of 32-bit words that hold `count` codes.
pub(super) fn words(count: i64, bits: u8) -> i64 {
    bitstream::words(count as usize, bits) as i64
}

/// Returns the width of the `count` codes that fill `filled` words. Layers of one checkpoint may
/// differ in width, so the configuration's only decides where a row is too short to tell.
pub(super) fn code_width(layer: &StoredLayer, count: i64, filled: i64) -> Result<u8> {
    let declared = layer.files.stored_quantization()?.map(|own| own.settings.quant_bits);
    let mut widths = declared.into_iter().chain(WIDTHS.into_iter().rev());
    let fits = |bits: &u8| WIDTHS.contains(bits) && words(count, *bits) == filled;
    Ok(widths.find(fits).ok_or_else(|| layer.unreadable())?)
}

/// Unpacks each row of int32 words into `count` codes, on the host.
pub(super) fn unpack_rows(packed: &Tensor, bits: u8, count: i64) -> Result<Tensor> {
    let [rows, words] = shape_of(packed);
    let packed = Vec::<i32>::try_from(packed.to(Device::Cpu).reshape([-1]))?;
    let unpack = |row| bitstream::unpack(row, bits, count as usize);
    let codes: Vec<Vec<u8>> = packed.par_chunks(words as usize).map(unpack).collect();
    Ok(Tensor::from_slice(&codes.concat()).view([rows, count]))
}

/// Returns how many blocks a matrix has in each direction.
pub(super) fn blocks_in(shape: [i64; 2], block: [i64; 2]) -> [i64; 2] {
    [0, 1].map(|axis| (shape[axis] + block[axis] - 1) / block[axis])
}

/// Reads the tensor that gives each column's block, if there is one, and checks it against the
/// number of blocks `across` a row.
pub(super) fn checked_column_blocks(
    layer: &StoredLayer,
    name: &str,
    across: i64,
) -> Result<Option<Tensor>> {
    if !layer.has(name) {
        return Ok(None);
    }
    let blocks = layer.read(name, &layer.shape[1..])?.to(Device::Cpu).to_kind(Kind::Int);
    match [blocks.min(), blocks.max()].map(|bound| bound.int64_value(&[])) {
        // compressed-tensors fills the tensor with −1 when it has not reordered anything.
        [-1, -1] => Ok(None),
        [least, most] if least >= 0 && most < across => Ok(Some(blocks)),
        _ => Err(layer.unreadable().into()),
    }
}

/// Describes a layer's `scales`, which are one for the matrix, one for each row, or a matrix with one
/// for each block. `order` names the tensor that may give each column's block.
pub(super) fn scaling_of(
    layer: &StoredLayer,
    code_type: CodeType,
    scales: &Tensor,
    order: &str,
) -> Result<Scaling> {
    let blocks = match scales.size()[..] {
        [] | [1] => [1, 1],
        [rows] if rows == layer.shape[0] => [rows, 1],
        [down, across] if down > 0 && across > 0 => [down, across],
        _ => return Err(layer.unreadable().into()),
    };
    // Only the configuration tells the size of a short last group, or of a block of several rows.
    let declared = layer.files.stored_quantization()?.and_then(|own| own.block);
    let even = [0, 1].map(|axis| layer.shape[axis] / blocks[axis]);
    let in_even_groups = blocks[0] == layer.shape[0] && layer.shape[1] % blocks[1] == 0;
    let block = declared.filter(|&block| blocks_in(layer.shape, block) == blocks);
    let block = block
        .or((in_even_groups || blocks == [1, 1]).then_some(even))
        .ok_or_else(|| layer.unreadable())?;
    let in_order = Tensor::arange(layer.shape[1], (Kind::Int, Device::Cpu))
        .divide_scalar_mode(block[1], "floor");
    let column_blocks = checked_column_blocks(layer, order, blocks[1])?;
    Ok(Scaling {
        column_blocks: column_blocks.filter(|own| !own.equal(&in_order)),
        ..Scaling::symmetric(code_type, block, scales.reshape(blocks))
    })
}
