//! How a packed export stores a [`ScaledWeight`]. The layout is Nibble's own.
//!
//! ```text
//! weight                 u8 [bytes]    the codes, in bit planes
//! weight.layout          int64 [5]     the kind of code, its bits and its zero; a block's size
//! weight.scales          and, where the weight has them, weight.zero_points, weight.shifts and
//!                        weight.column_blocks
//! ```

use std::rc::Rc;

use anyhow::Result;
use nibble::params::Quantization;
use tch::{Device, Kind, Tensor};

use super::blocks::{blocks_in, checked_column_blocks};
use super::{SharedWeight, Storage, StoredLayer};
use crate::kernels::CodeType;
use crate::quant::bit_packing::{PackedCodes, WIDTHS};
use crate::quant::{ScaledWeight, Scaling};
use crate::runtime::context::Compute;
use crate::runtime::tensor_io::NamedTensors;

const LAYOUT: &str = "weight.layout";
const SCALES: &str = "weight.scales";
const ZERO_POINTS: &str = "weight.zero_points";
const SHIFTS: &str = "weight.shifts";
const COLUMN_BLOCKS: &str = "weight.column_blocks";

pub(super) const STORAGE: Storage = Storage {
    restore,
    codes_name: "weight",
    companions: &[LAYOUT, SCALES, ZERO_POINTS, SHIFTS, COLUMN_BLOCKS],
};

pub(in crate::quant) fn stored(weight: &ScaledWeight) -> NamedTensors {
    let Scaling { code_type, block, scales, zero_points, shifts, column_blocks } = &weight.scaling;
    let (kind, zero) = match *code_type {
        CodeType::Integer { zero, .. } => (0, zero),
        CodeType::E4m3 => (1, 0),
        CodeType::E2m1 => (2, 0),
    };
    let layout = [kind, weight.scaling.bits().into(), zero.into(), block[0], block[1]];
    let (codes, layout) = (weight.codes.to_bytes(), Tensor::from_slice(&layout));
    let parts = [
        ("weight", Some(&codes)),
        (LAYOUT, Some(&layout)),
        (SCALES, Some(scales)),
        (ZERO_POINTS, zero_points.as_ref()),
        (SHIFTS, shifts.as_ref()),
        (COLUMN_BLOCKS, column_blocks.as_ref()),
    ];
    parts.iter().filter_map(|&(name, own)| Some((name.to_owned(), own?.shallow_clone()))).collect()
}

fn restore(
    layer: &StoredLayer,
    _: &Quantization,
    compute: Compute,
) -> Result<Option<SharedWeight>> {
    if !layer.has(LAYOUT) {
        return Ok(None);
    }
    let layout = Vec::<i64>::try_from(layer.read(LAYOUT, &[5])?.to(Device::Cpu))?;
    let block = [layout[3], layout[4]];
    let code_type = match (layout[0], u8::try_from(layout[1]), u8::try_from(layout[2])) {
        _ if block.iter().any(|size| !(1..1 << 31).contains(size)) => None,
        (0, Ok(bits), Ok(zero)) if WIDTHS.contains(&bits) => Some(CodeType::Integer { bits, zero }),
        (1, ..) => Some(CodeType::E4m3),
        (2, ..) => Some(CodeType::E2m1),
        _ => None,
    };
    let blocks = blocks_in(layer.shape, code_type.map_or([1, 1], |_| block));
    let part = |name: &str, kind: Kind| {
        layer.has(name).then(|| anyhow::Ok(layer.read(name, &blocks)?.to_kind(kind))).transpose()
    };
    let scaling = Scaling {
        code_type: code_type.ok_or_else(|| layer.unreadable())?,
        block,
        scales: layer.scales(SCALES)?.f_view(blocks).map_err(|_| layer.unreadable())?,
        zero_points: part(ZERO_POINTS, Kind::Uint8)?,
        shifts: part(SHIFTS, Kind::Float)?,
        column_blocks: checked_column_blocks(layer, COLUMN_BLOCKS, blocks[1])?,
    };
    let (bits, count) = (scaling.bits(), layer.shape[0] * layer.shape[1]);
    let bytes = layer.read("weight", &[(count + 7) / 8 * i64::from(bits)])?.to_kind(Kind::Uint8);
    let (codes, device) = (PackedCodes::from_bytes(bytes, bits, count), layer.files.device());
    Ok(Some(Rc::new(ScaledWeight::of_packed(codes, layer.shape, scaling, compute, device))))
}
