//! The memory layouts of frozen weights, and the fused kernels that dequantize them. The reference
//! implementations are in `quant/formats/`.

use half::f16;
use half::slice::HalfFloatSliceExt;
use tch::{Kind, Tensor};

use super::cpu::readers::{self, Planes, Stored, prefetch};
use super::cpu::{CHUNK, Weights};
use super::cuda::{Layout, Matrix};
use super::four_bit::BLOCK;
use super::{PackedGrid, PackedScaled, Simd};
use crate::ffi::{layout, matrix, values};

/// Under double quantization, this many scales share one second-level scale.
const NESTED_BLOCK: usize = 256;

/// A layout that the fused kernels can read. A format need not have one.
pub enum Packed<'a> {
    /// The weights are f32, bf16 or f16, and each row is contiguous. On the CPU, only f32 may have gaps between rows.
    Floats(&'a Tensor),
    /// In NF4 and FP4, a weight is its entry of `levels` times the scale of its block of 64.
    FourBit {
        codes: &'a Tensor,
        levels: &'a [f32; 16],
        scales: &'a Tensor,
        nested: Option<NestedScales<'a>>,
    },
    /// A weight is its code times its row's scale, divided by 127.
    Int8 {
        codes: &'a Tensor,
        scales: &'a Tensor,
    },
    /// A weight is `lowest + code · step`, with one f16 `lowest` and `step` for each group.
    Groups {
        planes: Vec<Plane<'a>>,
        size: usize,
        steps: &'a Tensor,
        lowest: &'a Tensor,
    },
    Grid(PackedGrid<'a>),
    Scaled(PackedScaled<'a>),
}

/// A block's scale is its entry of `table`, times the scale of its own block, plus `mean`.
#[derive(Clone, Copy)]
pub struct NestedScales<'a> {
    pub indices: &'a Tensor,
    pub table: &'a Tensor,
    pub mean: f32,
}

/// A plane holds `width` bits of every code, from bit `offset`. The codes are cut into equal runs,
/// and each byte holds one code of each run.
#[derive(Clone, Copy)]
pub struct Plane<'a> {
    pub bytes: &'a Tensor,
    pub width: usize,
    pub offset: usize,
}

/// Hands `out`, which holds the values from `start` on, to `fill` in parts that cross no multiple
/// of `period`. `fill` also gets the index of the part's period and its offset in it.
#[inline(always)]
pub(super) fn by_period(
    start: usize,
    mut out: &mut [f32],
    period: usize,
    mut fill: impl FnMut(usize, usize, &mut [f32]),
) {
    let mut index = start / period;
    let mut within = start % period;
    while !out.is_empty() {
        let (part, rest) = out.split_at_mut(out.len().min(period - within));
        fill(index, within, part);
        (index, within, out) = (index + 1, 0, rest);
    }
}

impl<'a> Packed<'a> {
    /// Returns the matrix as the CPU's kernels read it. `width` is the length of a row.
    pub fn on_cpu(self, simd: Simd, width: i64) -> Box<dyn Weights + 'a> {
        let width = width as usize;
        match self {
            Packed::Floats(floats) => convert_floats(simd, floats, width),
            Packed::FourBit { codes, levels, scales, nested: None } => {
                let scales = values::<f32>(scales);
                dequantize_nf4_or_fp4(simd, codes, *levels, width, move |block| scales[block])
            }
            Packed::FourBit {
                codes,
                levels,
                scales,
                nested: Some(NestedScales { indices, table, mean }),
            } => {
                let (scales, indices) = (values::<f32>(scales), values::<u8>(indices));
                let table: &[f32; 256] = values(table).try_into().expect("a byte selects an entry");
                dequantize_nf4_or_fp4(simd, codes, *levels, width, move |block| {
                    prefetch(indices, block + 128);
                    table[usize::from(indices[block])] * scales[block / NESTED_BLOCK] + mean
                })
            }
            Packed::Int8 { codes, scales } => dequantize_int8(simd, codes, scales, width),
            Packed::Groups { planes, size, steps, lowest } => {
                dequantize_groups(simd, &planes, [size, width], [steps, lowest])
            }
            Packed::Grid(grid) => grid.on_cpu(simd, width),
            Packed::Scaled(scaled) => scaled.on_cpu(simd, width),
        }
    }

    /// Returns the matrix of this shape as the CUDA kernels read it.
    pub fn on_cuda(self, shape: [i64; 2]) -> Matrix<'a> {
        match self {
            Packed::Floats(floats) => {
                let own = match floats.kind() {
                    Kind::BFloat16 => Layout::BFloat16,
                    Kind::Half => Layout::Half,
                    _ => Layout::Float,
                };
                let [stride, step] = layout(floats).strides;
                assert!(step == 1 || shape[1] == 1);
                Matrix { stride, ..Matrix::new(own, floats, shape) }
            }
            Packed::FourBit { codes, levels, scales, nested } => Matrix {
                four_bit_levels: *levels,
                scales: Some(scales),
                small_scales: nested.map(|nested| nested.indices),
                levels: nested.map(|nested| nested.table),
                mean: nested.map_or(0.0, |nested| nested.mean),
                ..Matrix::new(Layout::FourBit, codes, shape)
            },
            Packed::Int8 { codes, scales } => {
                Matrix { scales: Some(scales), ..Matrix::new(Layout::Int8, codes, shape) }
            }
            Packed::Groups { planes, size, steps, lowest } => Matrix {
                scales: Some(steps),
                offsets: Some(lowest),
                group: size,
                ..Matrix::of_planes(Layout::Groups, &planes, shape)
            },
            Packed::Grid(grid) => grid.on_cuda(shape),
            Packed::Scaled(scaled) => scaled.on_cuda(shape),
        }
    }
}

fn convert_floats(simd: Simd, floats: &Tensor, width: usize) -> Box<dyn Weights + '_> {
    match (floats.kind(), width.is_multiple_of(CHUNK)) {
        (Kind::BFloat16, true) => simd.by_chunks(width, Stored::new(values::<i16>(floats), width)),
        (Kind::Half, true) => simd.by_chunks(width, Stored::new(values::<f16>(floats), width)),
        (Kind::BFloat16, false) => {
            let stored = values::<i16>(floats);
            simd.by_runs(
                width,
                #[inline(always)]
                move |start, out| {
                    for (out, &bits) in out.iter_mut().zip(&stored[start..]) {
                        *out = f32::from_bits((bits as u32) << 16);
                    }
                },
            )
        }
        (Kind::Half, false) => {
            let stored = values::<f16>(floats);
            simd.by_runs(width, move |start, out| {
                stored[start..][..out.len()].convert_to_f32_slice(out)
            })
        }
        _ => simd.in_place(matrix(floats)),
    }
}

/// `scale` is given a block's index.
fn dequantize_nf4_or_fp4<'a>(
    simd: Simd,
    codes: &'a Tensor,
    levels: [f32; 16],
    width: usize,
    scale: impl Fn(usize) -> f32 + Sync + Copy + 'a,
) -> Box<dyn Weights + 'a> {
    const { assert!(BLOCK == CHUNK) };
    let codes = values::<u8>(codes);
    if width.is_multiple_of(CHUNK) {
        return simd.by_chunks(
            width,
            readers::FourBit { codes: Stored::new(codes, width), levels, scale },
        );
    }
    simd.by_runs(
        width,
        #[inline(always)]
        move |start, out| {
            by_period(
                start,
                out,
                BLOCK,
                #[inline(always)]
                |block, within, out| {
                    let table = levels.map(|level| level * scale(block));
                    let bytes = &codes[block * BLOCK / 2..];
                    if let ((sixteens, []), 0) = (out.as_chunks_mut(), within % 2) {
                        for (sixteen, eight) in
                            sixteens.iter_mut().zip(bytes[within / 2..].as_chunks().0)
                        {
                            *sixteen = simd.look_up(&table, eight);
                        }
                        return;
                    }
                    for (out, at) in out.iter_mut().zip(within..) {
                        *out = table[usize::from(bytes[at / 2] >> (4 - at % 2 * 4) & 15)];
                    }
                },
            );
        },
    )
}

fn dequantize_int8<'a>(
    simd: Simd,
    codes: &'a Tensor,
    scales: &'a Tensor,
    width: usize,
) -> Box<dyn Weights + 'a> {
    let codes = values::<i8>(codes);
    let scales = values::<f32>(scales);
    if width.is_multiple_of(CHUNK) {
        return simd.by_chunks(width, readers::Int8 { codes: Stored::new(codes, width), scales });
    }
    simd.by_runs(
        width,
        #[inline(always)]
        move |start, out| {
            let step = scales[start / width] / 127.0;
            for (out, &code) in out.iter_mut().zip(&codes[start..]) {
                *out = f32::from(code) * step;
            }
        },
    )
}

/// Returns each plane's bytes, width and offset.
pub(super) fn plane_bytes<'a>(planes: &[Plane<'a>]) -> Vec<(&'a [u8], usize, usize)> {
    planes.iter().map(|plane| (values::<u8>(plane.bytes), plane.width, plane.offset)).collect()
}

/// Fills `out` with the codes from `start` on.
#[inline(always)]
pub(super) fn sum_planes(planes: &[(&[u8], usize, usize)], start: usize, out: &mut [f32]) {
    out.fill(0.0);
    for &(bytes, width, offset) in planes {
        by_period(
            start,
            out,
            bytes.len(),
            #[inline(always)]
            |run, within, out| {
                for (out, &byte) in out.iter_mut().zip(&bytes[within..]) {
                    *out +=
                        ((i32::from(byte) >> (run * width) & ((1 << width) - 1)) << offset) as f32;
                }
            },
        );
    }
}

fn dequantize_groups<'a>(
    simd: Simd,
    planes: &[Plane<'a>],
    [size, width]: [usize; 2],
    affine: [&'a Tensor; 2],
) -> Box<dyn Weights + 'a> {
    let planes = plane_bytes(planes);
    let [steps, lowest] = affine.map(values::<f16>);
    let numbers = {
        #[inline(always)]
        move |group: usize| [0.0, simd.widen(steps[group]), -simd.widen(lowest[group])]
    };
    let reader = Planes::new(&planes, width, |code| code as f32, [1, size], numbers);
    if let Some(reader) = reader.filter(|_| width.is_multiple_of(size)) {
        return simd.by_chunks(width, reader);
    }
    simd.by_runs(
        width,
        #[inline(always)]
        move |start, out| {
            sum_planes(&planes, start, out);
            by_period(
                start,
                out,
                size,
                #[inline(always)]
                |group, _, out| {
                    let step = steps[group].to_f32();
                    let lowest = lowest[group].to_f32();
                    out.iter_mut().for_each(|out| *out = *out * step + lowest);
                },
            );
        },
    )
}
