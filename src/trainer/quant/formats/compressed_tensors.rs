//! The `pack-quantized` format of compressed-tensors, which vLLM and transformers load. Nibble writes
//! it with a zero point for each group or without, and also reads it with activation order.
//!
//! ```text
//! weight_packed      int32 [out, words(in)]         each row's codes
//! weight_scale       float [out, groups]
//! weight_zero_point  int32 [words(out), groups]     each column of zero points, packed like codes
//! weight_shape       int64 [2]                      out and in
//! weight_g_idx       int32 [in]                     each input's group, under activation order
//! ```

use anyhow::Result;
use nibble::model::low_bit::{Grid, GridMatrix, Offsets, bitstream};
use nibble::params::Quantization;
use rayon::prelude::*;
use safetensors::Dtype;
use tch::{Device, Kind, Tensor};

use super::blocks::{code_width, scaling_of, unpack_rows, words};
use super::{FrozenFormat, SharedWeight, Storage, StoredLayer, quantize_to_grid};
use crate::kernels::CodeType;
use crate::quant::Scaling;
use crate::runtime::context::Compute;
use crate::runtime::tensor_io::NamedTensors;
use crate::runtime::weight_files::WeightFiles;

const CODES: &str = "weight_packed";
pub(super) const SCALES: &str = "weight_scale";
pub(super) const ZERO_POINTS: &str = "weight_zero_point";
pub(super) const ORDER: &str = "weight_g_idx";
const SHAPE: &str = "weight_shape";

pub(super) const FORMAT: FrozenFormat = FrozenFormat {
    quantize: |weight, settings, compute| {
        let sizes = settings.quant_group_size.map_or(vec![128, 64, 32], |size| vec![size as usize]);
        let grid = |group| Grid::Integer { bits: settings.quant_bits, group };
        quantize_to_grid(weight, &Vec::from_iter(sizes.into_iter().map(grid)), compute)
    },
    storage: Storage {
        restore,
        codes_name: CODES,
        companions: &[SCALES, ZERO_POINTS, SHAPE, ORDER],
    },
};

pub(super) fn stored(bits: u8, matrix: &GridMatrix, float: Kind) -> NamedTensors {
    let rows = &matrix.rows;
    let (outputs, groups) = (rows.len() as i64, rows[0].scales.len());
    let codes: Vec<i32> =
        rows.par_iter().flat_map_iter(|row| bitstream::pack(&row.codes, bits)).collect();
    let scales = Vec::from_iter(rows.iter().flat_map(|row| row.scales.iter().copied()));
    let zero_points = Vec::from_iter((0..groups).flat_map(|group| {
        bitstream::pack(&Vec::from_iter(rows.iter().map(|row| row.group_offsets[group])), bits)
    }));
    let parts = [
        (CODES, Tensor::from_slice(&codes).view([outputs, -1])),
        (SCALES, Tensor::from_slice(&scales).view([outputs, -1]).to_kind(float)),
        (ZERO_POINTS, Tensor::from_slice(&zero_points).view([groups as i64, -1]).tr().contiguous()),
        (SHAPE, Tensor::from_slice(&[outputs, matrix.width() as i64])),
    ];
    let has_zero_points = matrix.grid.spec().offsets == Offsets::ZeroPoint;
    let parts = parts.into_iter().filter(|(name, _)| has_zero_points || *name != ZERO_POINTS);
    parts.map(|(name, tensor)| (name.to_owned(), tensor)).collect()
}

fn restore(
    layer: &StoredLayer,
    _: &Quantization,
    compute: Compute,
) -> Result<Option<SharedWeight>> {
    let Some(shape) = stored_shape(layer.files, layer.path)? else { return Ok(None) };
    if shape != layer.shape {
        return Err(layer.wrong_shape(&shape).into());
    }
    let (codes, scaling) = unpack(layer)?;
    Ok(Some(scaling.restored(&codes, compute, layer.files.device())))
}

/// Returns `None` also for a weight in this format that does not lie on a grid.
pub(super) fn read(files: &WeightFiles, path: &str) -> Result<Option<GridMatrix>> {
    let Some(shape) = stored_shape(files, path)? else { return Ok(None) };
    let (codes, scaling) = unpack(&StoredLayer { files, path, shape })?;
    Ok(scaling.to_grid(&codes))
}

/// Returns the shape of the weight at `path`, if it is in this format.
pub(super) fn stored_shape(files: &WeightFiles, path: &str) -> Result<Option<[i64; 2]>> {
    if files.info(&format!("{path}.{CODES}")).is_none() {
        return Ok(None);
    }
    let shape = files.read(&format!("{path}.{SHAPE}"), &[2])?.to(Device::Cpu);
    Ok(Some([0, 1].map(|at| shape.int64_value(&[at]))))
}

/// Returns the codes and the rest of a weight. The width and the group size follow from the tensors'
/// shapes.
fn unpack(layer: &StoredLayer) -> Result<(Tensor, Scaling)> {
    let [outputs, inputs] = layer.shape;
    if layer.shape.iter().any(|size| !(1..1 << 31).contains(size)) {
        return Err(layer.unreadable().into());
    }
    let bits = code_width(layer, inputs, layer.size(CODES, 1))?;
    let codes = unpack_rows(&layer.words(CODES, [outputs, words(inputs, bits)])?, bits, inputs)?;
    // The format adds half of the codes' range to each signed code and zero point.
    let middle = 1 << (bits - 1);
    let code_type = CodeType::Integer { bits, zero: middle };
    let mut scaling = scaling_of(layer, code_type, &layer.scales(SCALES)?, ORDER)?;
    let (down, across) = scaling.scales.size2()?;
    let zero_points = match layer.dtype(ZERO_POINTS) {
        None => return Ok((codes, scaling)),
        Some(Dtype::I32) => {
            unpack_rows(&layer.words(ZERO_POINTS, [words(down, bits), across])?.tr(), bits, down)?
                .tr()
        }
        // The zero points of a whole matrix or of its blocks are not packed, nor are an older file's.
        Some(Dtype::I8) => {
            let signed = layer.bytes(ZERO_POINTS)?.f_view([down, across]);
            signed.map_err(|_| layer.unreadable())? + i64::from(middle)
        }
        Some(_) => return Err(layer.unreadable().into()),
    };
    scaling.code_type = CodeType::Integer { bits, zero: 0 };
    scaling.zero_points = Some(zero_points);
    Ok((codes, scaling))
}
