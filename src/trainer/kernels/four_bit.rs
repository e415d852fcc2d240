//! Quantizes to NF4 or FP4 codes, as bitsandbytes' `quantize_4bit` does. Each block has one scale,
//! and each byte holds two codes, the first in its high half.

use tch::Tensor;

use super::{Kernels, Simd};
use crate::ffi::{in_parallel, values};

pub const BLOCK: usize = 64;
const BLOCKS_PER_TASK: usize = 1024;

/// This floor keeps the reciprocal of an all-zero block's scale finite.
const SMALLEST_SCALE: f32 = 1e-38;

pub struct Codebook {
    /// This is the value of each code.
    pub levels: [f32; 16],
    /// These are the codes in the order of their values.
    ascending: [u8; 16],
    /// These are the midpoints between neighbouring values. A tie goes to the lower value.
    bounds: [f32; 15],
}

impl Codebook {
    pub fn new(levels: [f32; 16]) -> Codebook {
        let mut ascending: [u8; 16] = std::array::from_fn(|code| code as u8);
        ascending.sort_by(|&a, &b| levels[usize::from(a)].total_cmp(&levels[usize::from(b)]));
        let level = |rank: usize| levels[usize::from(ascending[rank])];
        Codebook {
            levels,
            ascending,
            bounds: std::array::from_fn(|rank| (level(rank) + level(rank + 1)) / 2.0),
        }
    }

    /// Returns the packed codes and each block's largest magnitude, from flat f32 weights.
    pub fn quantize(&self, weights: &Tensor, kernels: Kernels) -> (Tensor, Tensor) {
        match kernels {
            Kernels::Cpu(simd) => self.quantize_fused(simd, values(weights)),
            Kernels::Cuda(_) | Kernels::Portable => self.quantize_portable(weights),
        }
    }

    fn quantize_fused(&self, simd: Simd, weights: &[f32]) -> (Tensor, Tensor) {
        let mut codes = vec![0; weights.len().div_ceil(2)];
        let mut scales = vec![0.0; weights.len().div_ceil(BLOCK)];
        let outputs =
            codes.chunks_mut(BLOCKS_PER_TASK * BLOCK / 2).zip(scales.chunks_mut(BLOCKS_PER_TASK));
        in_parallel(
            weights.chunks(BLOCKS_PER_TASK * BLOCK).zip(outputs),
            |(weights, (codes, scales))| {
                for ((block, bytes), scale) in
                    weights.chunks(BLOCK).zip(codes.chunks_mut(BLOCK / 2)).zip(scales)
                {
                    *scale = simd.vectorize(
                        #[inline(always)]
                        || self.quantize_block(block, bytes),
                    );
                }
            },
        );
        (Tensor::from_slice(&codes), Tensor::from_slice(&scales))
    }

    /// Writes one block's codes to `bytes`, and returns its scale.
    #[inline(always)]
    fn quantize_block(&self, block: &[f32], bytes: &mut [u8]) -> f32 {
        let largest = block.iter().fold(0.0, |largest, weight| weight.abs().max(largest));
        let scale = largest.max(SMALLEST_SCALE);
        let mut scaled = [0.0; BLOCK];
        // bitsandbytes multiplies by the reciprocal, but divides in a short last block. The last
        // bit can differ.
        match block.len() {
            BLOCK => scaled
                .iter_mut()
                .zip(block)
                .for_each(|(slot, weight)| *slot = weight * (1.0 / scale)),
            _ => scaled.iter_mut().zip(block).for_each(|(slot, weight)| *slot = weight / scale),
        }
        let mut ranks = [0_u32; BLOCK];
        for bound in self.bounds {
            ranks
                .iter_mut()
                .zip(scaled)
                .for_each(|(rank, value)| *rank += u32::from(value > bound));
        }
        let code = |rank: u32| self.ascending[rank as usize & 15];
        for (byte, [first, second]) in bytes.iter_mut().zip(ranks.as_chunks().0) {
            *byte = code(*first) << 4 | code(*second);
        }
        largest
    }

    /// Reference for `quantize_fused`, in plain tensor operations.
    fn quantize_portable(&self, weights: &Tensor) -> (Tensor, Tensor) {
        let count = weights.numel();
        let device = weights.device();
        let padding = (count.next_multiple_of(BLOCK) - count) as i64;
        let blocks = weights.constant_pad_nd([0, padding]).view([-1, BLOCK as i64]);
        let scales = blocks.abs().amax([1], true);
        let divisors = scales.clamp_min(f64::from(SMALLEST_SCALE));
        let scaled = &blocks * divisors.reciprocal();
        if padding > 0 {
            scaled.get(-1).copy_(&(blocks.get(-1) / divisors.get(-1)));
        }
        let ranks =
            scaled.view([-1]).bucketize(&Tensor::from_slice(&self.bounds).to(device), true, false);
        let codes =
            Tensor::from_slice(&self.ascending).to(device).index_select(0, &ranks).view([-1, 2]);
        let packed = codes.select(1, 0).bitwise_left_shift_tensor_scalar(4) + codes.select(1, 1);
        (packed.narrow(0, 0, count.div_ceil(2) as i64), scales.view([-1]))
    }
}
