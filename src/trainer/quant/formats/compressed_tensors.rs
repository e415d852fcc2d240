//! The `pack-quantized` format of compressed-tensors, with a zero point for each group. vLLM and
//! transformers load it.
//!
//! ```text
//! weight_packed      int32 [out, words(in)]         each row's codes
//! weight_scale       float [out, groups]
//! weight_zero_point  int32 [words(out), groups]     each column of zero points, packed like codes
//! weight_shape       int64 [2]                      out and in
//! ```

use anyhow::Result;
use nibble::model::low_bit::{Grid, GridMatrix, bitstream};
use nibble::msg;
use rayon::prelude::*;
use tch::{Device, Kind, Tensor};

use super::{FrozenFormat, quantize_to_grid};
use crate::quant::floats_of;
use crate::runtime::tensor_io::NamedTensors;
use crate::runtime::weight_files::WeightFiles;

const CODES: &str = "weight_packed";
const SCALES: &str = "weight_scale";
const ZERO_POINTS: &str = "weight_zero_point";
const SHAPE: &str = "weight_shape";

pub(super) const FORMAT: FrozenFormat = FrozenFormat {
    quantize: |weight, settings, compute| {
        let sizes = settings.quant_group_size.map_or(vec![128, 64, 32], |size| vec![size as usize]);
        let grid = |group| Grid::Integer { bits: settings.quant_bits, group };
        quantize_to_grid(weight, &Vec::from_iter(sizes.into_iter().map(grid)), compute)
    },
    restore: |layer, _, compute| layer.restore_grid(read, compute),
    codes_name: CODES,
    companions: &[SCALES, ZERO_POINTS, SHAPE],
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
    parts.map(|(name, tensor)| (name.to_owned(), tensor)).into()
}

/// The width and the group size follow from the tensors' shapes.
pub(super) fn read(files: &WeightFiles, path: &str) -> Result<Option<GridMatrix>> {
    let name = |part: &str| format!("{path}.{part}");
    let Some(codes) = files.optional(&name(CODES))? else { return Ok(None) };
    let damaged = || msg!("tensor-unreadable-codes", name = name(CODES));
    let shape = files.read(&name(SHAPE), &[2])?.to(Device::Cpu);
    let [outputs, inputs] = [0, 1].map(|at| shape.int64_value(&[at]));
    let scales = files.optional(&name(SCALES))?.ok_or_else(damaged)?;
    let ((code_rows, words), (scale_rows, groups)) = (codes.size2()?, scales.size2()?);
    let bits = (words * 32).checked_div(inputs).filter(|bits| (1..=8).contains(bits));
    let is_whole = [code_rows, scale_rows] == [outputs; 2] && inputs.checked_rem(groups) == Some(0);
    let bits = bits.filter(|_| is_whole && outputs > 0).ok_or_else(damaged)? as u8;
    let [outputs, inputs, words, groups] =
        [outputs, inputs, words, groups].map(|size| size as usize);

    let integers_of = |tensor: Tensor| Vec::<i32>::try_from(tensor.to(Device::Cpu).reshape([-1]));
    let words_per_column = bitstream::words(outputs, bits);
    let zero_points = files.read(&name(ZERO_POINTS), &[words_per_column as i64, groups as i64])?;
    let zero_points = integers_of(zero_points.tr())?;
    let zero_points = Vec::from_iter(
        zero_points.chunks(words_per_column).map(|column| bitstream::unpack(column, bits, outputs)),
    );
    let (codes, scales) = (integers_of(codes)?, floats_of(&scales));
    let mut matrix =
        GridMatrix::zeros(Grid::Integer { bits, group: inputs / groups }, outputs, inputs);
    matrix.rows.par_iter_mut().enumerate().for_each(|(at, row)| {
        row.codes = bitstream::unpack(&codes[at * words..][..words], bits, inputs);
        row.scales = scales[at * groups..][..groups].to_vec();
        row.offsets = row.scales.clone();
        row.group_offsets = zero_points.iter().map(|column| column[at]).collect();
    });
    Ok(Some(matrix))
}
