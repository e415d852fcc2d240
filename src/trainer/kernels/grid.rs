//! The fused kernels that dequantize a weight on a grid of llama.cpp or compressed-tensors. The
//! reference implementation is in `quant/grid.rs`.

use nibble::model::low_bit::{GridSpec, Levels};
use tch::{Kind, Tensor};

use super::cpu::Unpack;
use super::packed::{Plane, by_period, plane_bytes, sum_planes, vectorized};
use super::{Cuda, Simd};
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
    pub(super) fn unpacker(self, simd: Simd) -> Unpack<'a> {
        let PackedGrid { spec, planes, levels, scales: [scales, group_scales], offsets } = self;
        let planes = plane_bytes(&planes);
        let levels = values::<f32>(levels);
        let (scales, group_scales) = (values::<f32>(scales), values::<i8>(group_scales));
        let offsets = offsets.map(|[blocks, groups]| (values::<f32>(blocks), values::<u8>(groups)));
        // A block has a power of two of groups, so a shift finds a group's block.
        let to_block = (spec.block / spec.group).ilog2();
        vectorized(
            simd,
            #[inline(always)]
            move |start, out| {
                sum_planes(&planes, start, out);
                let zero = match spec.levels {
                    Levels::Uniform { zero, .. } => f32::from(zero),
                    Levels::Table(_) => {
                        out.iter_mut().for_each(|out| *out = levels[*out as usize]);
                        0.0
                    }
                };
                by_period(
                    start,
                    out,
                    spec.group,
                    #[inline(always)]
                    |group, _, out| {
                        let block = group >> to_block;
                        let scale = scales[block] * f32::from(group_scales[group]);
                        let offset = offsets.map_or(0.0, |(blocks, groups)| {
                            blocks[block] * f32::from(groups[group])
                        });
                        out.iter_mut().for_each(|out| *out = (*out - zero) * scale - offset);
                    },
                );
            },
        )
    }

    pub(super) fn dequantize(self, cuda: Cuda, shape: [i64; 2], kind: Kind) -> Tensor {
        let PackedGrid { spec, planes, levels, scales: [scales, group_scales], offsets } = self;
        let [rows, width] = shape.map(|size| size as usize);
        let out = Tensor::empty(shape, (kind, scales.device()));
        let (low, high) = (planes[0], planes.get(1));
        let (offsets, group_offsets) = offsets.map(|[blocks, groups]| (blocks, groups)).unzip();
        cuda.launch(
            "dequantize_grid",
            kind,
            rows,
            &[
                low.bytes,
                &low.width,
                &high.map(|plane| plane.bytes),
                &high.map_or(0, |plane| plane.width),
                &(low.bytes.numel() * 8 / low.width),
                levels,
                scales,
                group_scales,
                &offsets,
                &group_offsets,
                &spec.group,
                &spec.block,
                &width,
                &out,
            ],
        );
        out
    }
}
