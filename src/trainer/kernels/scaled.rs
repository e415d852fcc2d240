//! The fused kernels that dequantize integer or small floating-point codes under one scale for each
//! block of a matrix. The reference implementation is in `quant/scaled.rs`.

use tch::{Kind, Tensor};

use super::Simd;
use super::cpu::Weights;
use super::cpu::readers::Planes;
use super::cuda::{Layout, Matrix};
use super::packed::{Plane, by_period, plane_bytes, sum_planes};
use crate::ffi::values;

/// How a code becomes a level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CodeType {
    /// The level is `code − zero`.
    Integer { bits: u8, zero: u8 },
    /// The code is an 8-bit float, with 4 bits of exponent and 3 of mantissa.
    E4m3,
    /// The code is a 4-bit float, with 2 bits of exponent and 1 of mantissa.
    E2m1,
}

/// A weight is `(levels[code] − zero_point) · scale − shift`, with the numbers of its block.
pub struct PackedScaled<'a> {
    pub code_type: CodeType,
    pub planes: Vec<Plane<'a>>,
    pub levels: &'a Tensor,
    /// These are a block's height and width.
    pub block: [usize; 2],
    /// These are `[blocks down, blocks across]`, in f32, or in u8 as the exponents of powers of two.
    pub scales: &'a Tensor,
    /// The zero points are u8 and the shifts f32, both in the shape of the scales.
    pub zero_points: Option<&'a Tensor>,
    pub shifts: Option<&'a Tensor>,
    /// Where a block's columns are not consecutive, this gives each column's block, in i32.
    pub column_blocks: Option<&'a Tensor>,
}

/// Returns `2^(exponent − 127)`, which is what an E8M0 scale stands for.
#[inline(always)]
fn power_of_two(exponent: u8) -> f32 {
    f32::from_bits((u32::from(exponent) << 23).max(1 << 22))
}

/// Replaces each code by the float that its bits spell. It uses no table, so that it vectorizes.
#[inline(always)]
fn decode_floats<const EXPONENT: u32, const MANTISSA: u32>(codes: &mut [f32]) {
    let (sign_bit, bias) = (EXPONENT + MANTISSA, (1 << (EXPONENT - 1)) - 1);
    let subnormal_step = power_of_two((128 - bias - MANTISSA) as u8);
    for slot in codes {
        // Adding 2^23 moves a small integer into the lowest bits of a float.
        let code = (*slot + 8_388_608.0).to_bits() & 0xff;
        let magnitude = code & ((1 << sign_bit) - 1);
        let bits = match magnitude {
            0x7f => f32::NAN.to_bits(),
            _ if magnitude < 1 << MANTISSA => (magnitude as i32 as f32 * subnormal_step).to_bits(),
            _ => (magnitude << (23 - MANTISSA)) + ((127 - bias) << 23),
        };
        *slot = f32::from_bits(bits | (code >> sign_bit) << 31);
    }
}

impl<'a> PackedScaled<'a> {
    /// Returns the scales in the first place if they are floats, and otherwise in the second.
    fn floats_or_exponents(&self) -> [Option<&'a Tensor>; 2] {
        [Kind::Float, Kind::Uint8].map(|kind| Some(self.scales).filter(|own| own.kind() == kind))
    }

    pub(super) fn on_cpu(self, simd: Simd, width: usize) -> Box<dyn Weights + 'a> {
        let PackedScaled { code_type, block: [block_height, block_width], .. } = self;
        let planes = plane_bytes(&self.planes);
        let across = self.scales.size()[1] as usize;
        let [floats, exponents] = self.floats_or_exponents();
        let floats = floats.map_or(&[][..], values::<f32>);
        let exponents = exponents.map(values::<u8>);
        let zero_points = self.zero_points.map(values::<u8>);
        let shifts = self.shifts.map(values::<f32>);
        let column_blocks = self.column_blocks.map(values::<i32>);
        let common_zero = match code_type {
            CodeType::Integer { zero, .. } => f32::from(zero),
            CodeType::E4m3 | CodeType::E2m1 => 0.0,
        };
        // This gives a block's zero, its scale and its shift.
        let numbers = {
            #[inline(always)]
            move |at: usize| {
                [
                    common_zero + zero_points.map_or(0.0, |own| f32::from(own[at])),
                    exponents.map_or_else(|| floats[at], |own| power_of_two(own[at])),
                    shifts.map_or(0.0, |own| own[at]),
                ]
            }
        };
        let levels = values::<f32>(self.levels);
        let level = |code: usize| levels[code] + common_zero;
        let reader = Planes::new(&planes, width, level, self.block, numbers);
        if let Some(reader) =
            reader.filter(|_| code_type != CodeType::E4m3 && column_blocks.is_none())
        {
            return simd.by_chunks(width, reader);
        }
        simd.by_runs(
            width,
            #[inline(always)]
            move |start, out| {
                sum_planes(&planes, start, out);
                match code_type {
                    CodeType::Integer { .. } => {}
                    CodeType::E4m3 => decode_floats::<4, 3>(out),
                    CodeType::E2m1 => decode_floats::<2, 1>(out),
                }
                let (first_block, column) = (start / width / block_height * across, start % width);
                let scale_block = {
                    #[inline(always)]
                    |block: usize, _: usize, out: &mut [f32]| {
                        let [zero, scale, shift] = numbers(first_block + block);
                        out.iter_mut().for_each(|out| *out = (*out - zero) * scale - shift);
                    }
                };
                let Some(column_blocks) = column_blocks else {
                    return by_period(column, out, block_width, scale_block);
                };
                for (out, &block) in out.iter_mut().zip(&column_blocks[column..]) {
                    scale_block(block as usize, 0, std::slice::from_mut(out));
                }
            },
        )
    }

    pub(super) fn on_cuda(self, shape: [i64; 2]) -> Matrix<'a> {
        let [floats, exponents] = self.floats_or_exponents();
        Matrix {
            levels: Some(self.levels),
            scales: floats,
            small_scales: exponents,
            offsets: self.shifts,
            small_offsets: self.zero_points,
            column_blocks: self.column_blocks,
            block: self.block[0],
            group: self.block[1],
            across: self.scales.size()[1] as usize,
            ..Matrix::of_planes(Layout::Scaled, &self.planes, shape)
        }
    }
}
