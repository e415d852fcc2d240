//! The memory layouts of frozen weights, and the fused kernels that dequantize them. The reference
//! implementations are in `quant/formats/`.

use half::f16;
use half::slice::HalfFloatSliceExt;
use tch::{Kind, Tensor};

use super::cpu::{Unpack, prefetch};
use super::four_bit::BLOCK;
use super::{Cuda, PackedGrid, PackedScaled, Simd};
use crate::ffi::values;

/// Under double quantization, this many scales share one second-level scale.
const NESTED_BLOCK: usize = 256;
/// A product reads short runs, row after row, and those are fetched from memory this many rows
/// early.
const ROWS_AHEAD: usize = 8;

/// A layout that the fused kernels can read. A format need not have one.
pub enum Packed<'a> {
    /// The weights are f32, bf16 or f16.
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

/// Compiles `unpack` for AVX2. It should be `#[inline(always)]`.
pub(super) fn vectorized<'a>(
    simd: Simd,
    unpack: impl Fn(usize, &mut [f32]) + Sync + 'a,
) -> Unpack<'a> {
    Box::new(move |start, out| {
        simd.vectorize(
            #[inline(always)]
            || unpack(start, out),
        )
    })
}

impl<'a> Packed<'a> {
    /// Returns the CPU kernel that dequantizes a run of weights. `width` is the length of a row.
    pub fn unpacker(self, simd: Simd, width: i64) -> Unpack<'a> {
        let ahead = ROWS_AHEAD * width as usize;
        match self {
            Packed::Floats(floats) => convert_floats(simd, floats, ahead),
            Packed::FourBit { codes, levels, scales, nested } => {
                dequantize_nf4_or_fp4(simd, codes, levels, (scales, nested), ahead)
            }
            Packed::Int8 { codes, scales } => dequantize_int8(simd, codes, scales, ahead),
            Packed::Groups { planes, size, steps, lowest } => {
                dequantize_groups(simd, &planes, size, [steps, lowest])
            }
            Packed::Grid(grid) => grid.unpacker(simd),
            Packed::Scaled(scaled) => scaled.unpacker(simd, width as usize),
        }
    }

    /// Dequantizes the whole matrix with one CUDA kernel.
    pub fn dequantize(self, cuda: Cuda, shape: [i64; 2], kind: Kind) -> Tensor {
        let [rows, width] = shape.map(|size| size as usize);
        let empty = |like: &Tensor| Tensor::empty(shape, (kind, like.device()));
        match self {
            Packed::Floats(floats) => floats.to_kind(kind),
            Packed::Grid(grid) => grid.dequantize(cuda, shape, kind),
            Packed::Scaled(scaled) => scaled.dequantize(cuda, shape, kind),
            Packed::FourBit { codes, levels, scales, nested } => {
                let out = empty(codes);
                let count = rows * width;
                let mean = nested.map_or(0.0, |nested| nested.mean);
                let (indices, table) = nested.map(|nested| (nested.indices, nested.table)).unzip();
                let name = "dequantize_four_bit";
                cuda.launch(
                    name,
                    kind,
                    rows,
                    &[codes, levels, scales, &indices, &table, &mean, &count, &out],
                );
                out
            }
            Packed::Int8 { codes, scales } => {
                let out = empty(codes);
                cuda.launch("dequantize_int8", kind, rows, &[codes, scales, &width, &out]);
                out
            }
            Packed::Groups { planes, size, steps, lowest } => {
                let out = empty(steps);
                let low = planes[0];
                let high = planes.get(1);
                let high_bytes = high.map(|plane| plane.bytes);
                let high_width = high.map_or(0, |plane| plane.width);
                let padded = low.bytes.numel() * 8 / low.width;
                cuda.launch(
                    "dequantize_groups",
                    kind,
                    rows,
                    &[
                        low.bytes,
                        &low.width,
                        &high_bytes,
                        &high_width,
                        &padded,
                        steps,
                        lowest,
                        &size,
                        &width,
                        &out,
                    ],
                );
                out
            }
        }
    }
}

fn convert_floats(simd: Simd, floats: &Tensor, ahead: usize) -> Unpack<'_> {
    match floats.kind() {
        Kind::BFloat16 => {
            let stored = values::<i16>(floats);
            vectorized(
                simd,
                #[inline(always)]
                move |start, out| {
                    prefetch(stored, start + ahead, out.len());
                    for (out, &bits) in out.iter_mut().zip(&stored[start..]) {
                        *out = f32::from_bits((bits as u32) << 16);
                    }
                },
            )
        }
        Kind::Half => {
            let stored = values::<f16>(floats);
            Box::new(move |start, out| stored[start..][..out.len()].convert_to_f32_slice(out))
        }
        _ => {
            let stored = values::<f32>(floats);
            Box::new(move |start, out| out.copy_from_slice(&stored[start..][..out.len()]))
        }
    }
}

fn dequantize_nf4_or_fp4<'a>(
    simd: Simd,
    codes: &'a Tensor,
    &levels: &[f32; 16],
    (scales, nested): (&'a Tensor, Option<NestedScales<'a>>),
    ahead: usize,
) -> Unpack<'a> {
    let codes = values::<u8>(codes);
    let scales = values::<f32>(scales);
    let nested = nested
        .map(|nested| (values::<u8>(nested.indices), values::<f32>(nested.table), nested.mean));
    vectorized(
        simd,
        #[inline(always)]
        move |start, out| {
            prefetch(codes, (start + ahead) / 2, out.len() / 2);
            by_period(
                start,
                out,
                BLOCK,
                #[inline(always)]
                |block, within, out| {
                    let scale = match nested {
                        Some((indices, table, mean)) => {
                            table[usize::from(indices[block])] * scales[block / NESTED_BLOCK] + mean
                        }
                        None => scales[block],
                    };
                    let table = levels.map(|level| level * scale);
                    let bytes = &codes[block * BLOCK / 2..];
                    if let ((eights, []), 0) = (out.as_chunks_mut(), within % 2) {
                        for (eight, &four) in
                            eights.iter_mut().zip(bytes[within / 2..].as_chunks().0)
                        {
                            *eight = simd.look_up(table, four);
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
    ahead: usize,
) -> Unpack<'a> {
    let codes = values::<i8>(codes);
    let scales = values::<f32>(scales);
    let width = codes.len() / scales.len();
    vectorized(
        simd,
        #[inline(always)]
        move |start, out| {
            prefetch(codes, start + ahead, out.len());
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
    size: usize,
    affine: [&'a Tensor; 2],
) -> Unpack<'a> {
    let planes = plane_bytes(planes);
    let [steps, lowest] = affine.map(values::<f16>);
    vectorized(
        simd,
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
