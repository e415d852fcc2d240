//! The fused kernels that dequantize a weight on a grid of llama.cpp or compressed-tensors. The
//! reference implementation is in `quant/grid.rs`.

use nibble::model::low_bit::{GridSpec, Levels};
use tch::Tensor;

use super::Simd;
use super::cpu::Weights;
use super::cpu::readers::Planes;
use super::cuda::{Layout, Matrix};
use super::packed::{Plane, by_period, plane_bytes, sum_planes};
use crate::ffi::values;

/// A weight is `scale · group_scale · levels[code] − offset · group_offset`.
pub struct PackedGrid<'a> {
    pub spec: GridSpec,
    pub planes: Vec<Plane<'a>>,
    pub levels: &'a Tensor,
    /// These are the blocks' scales in f32, and the groups' in i8.
    pub scales: [&'a Tensor; 2],
    /// These are the blocks' offsets in f32, and the groups' in u8.
    pub offsets: Option<[&'a Tensor; 2]>,
}

impl<'a> PackedGrid<'a> {
    pub(super) fn on_cpu(self, simd: Simd, width: usize) -> Box<dyn Weights + 'a> {
        let PackedGrid { spec, planes, levels, scales: [scales, group_scales], offsets } = self;
        let planes = plane_bytes(&planes);
        let levels = values::<f32>(levels);
        let (scales, group_scales) = (values::<f32>(scales), values::<i8>(group_scales));
        let offsets = offsets.map(|[blocks, groups]| (values::<f32>(blocks), values::<u8>(groups)));
        // A block has a power of two of groups, so a shift finds a group's block.
        let to_block = (spec.block / spec.group).ilog2();
        let zero = match spec.levels {
            Levels::Uniform { zero, .. } => f32::from(zero),
            Levels::Table(_) => 0.0,
        };
        // This gives a group's zero, its scale and its offset.
        let numbers = {
            #[inline(always)]
            move |group: usize| {
                let block = group >> to_block;
                let offset = offsets
                    .map_or(0.0, |(blocks, groups)| blocks[block] * f32::from(groups[group]));
                [zero, scales[block] * f32::from(group_scales[group]), offset]
            }
        };
        let level = move |code: usize| match spec.levels {
            Levels::Uniform { .. } => code as f32,
            Levels::Table(_) => levels[code],
        };
        if let Some(reader) = Planes::new(&planes, width, level, [1, spec.group], numbers) {
            return simd.by_chunks(width, reader);
        }
        simd.by_runs(
            width,
            #[inline(always)]
            move |start, out| {
                sum_planes(&planes, start, out);
                if let Levels::Table(_) = spec.levels {
                    out.iter_mut().for_each(|out| *out = levels[*out as usize]);
                }
                by_period(
                    start,
                    out,
                    spec.group,
                    #[inline(always)]
                    |group, _, out| {
                        let [zero, scale, offset] = numbers(group);
                        out.iter_mut().for_each(|out| *out = (*out - zero) * scale - offset);
                    },
                );
            },
        )
    }

    pub(super) fn on_cuda(self, shape: [i64; 2]) -> Matrix<'a> {
        let PackedGrid { spec, planes, levels, scales: [scales, group_scales], offsets } = self;
        Matrix {
            levels: Some(levels),
            scales: Some(scales),
            small_scales: Some(group_scales),
            offsets: offsets.map(|[blocks, _]| blocks),
            small_offsets: offsets.map(|[_, groups]| groups),
            group: spec.group,
            block: spec.block,
            ..Matrix::of_planes(Layout::Grid, &planes, shape)
        }
    }
}
