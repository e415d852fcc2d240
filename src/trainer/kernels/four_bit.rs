//! Blocks of 4-bit codes with one scale each, two codes a byte, the first in the high half.

use tch::{Kind, Tensor};

use super::Kernels;
use crate::bridge::{filled_in_parallel, values};

pub const BLOCK: usize = 64;

/// Keeps the reciprocal of an all-zero block's scale finite.
const SMALLEST_SCALE: f32 = 1e-38;

pub struct Codebook {
    /// The value of each code.
    levels: [f32; 16],
    /// The codes in the order of their values.
    ascending: [u8; 16],
    /// The midpoints between neighbouring values. A tie goes to the lower.
    bounds: [f32; 15],
}

impl Codebook {
    pub fn new(levels: [f32; 16]) -> Codebook {
        let mut ascending: [u8; 16] = std::array::from_fn(|code| code as u8);
        ascending.sort_by(|&a, &b| levels[usize::from(a)].total_cmp(&levels[usize::from(b)]));
        let level = |rank: usize| levels[usize::from(ascending[rank])];
        Codebook { levels, ascending, bounds: std::array::from_fn(|rank| (level(rank) + level(rank + 1)) / 2.0) }
    }

    /// The packed codes and each block's largest magnitude, from flat f32 weights.
    pub fn quantize(&self, weights: &Tensor, kernels: Kernels) -> (Tensor, Tensor) {
        match kernels {
            Kernels::FusedCpu => self.quantize_fused(values(weights)),
            Kernels::Portable => self.quantize_portable(weights),
        }
    }

    /// `count` flat f32 weights.
    pub fn dequantize(&self, codes: &Tensor, scales: &Tensor, count: usize, kernels: Kernels) -> Tensor {
        match kernels {
            Kernels::FusedCpu => self.dequantize_fused(values(codes), values(scales), count),
            Kernels::Portable => self.dequantize_portable(codes, scales, count),
        }
    }

    fn quantize_fused(&self, weights: &[f32]) -> (Tensor, Tensor) {
        let block = |index: usize| &weights[index * BLOCK..weights.len().min((index + 1) * BLOCK)];
        let scales = filled_in_parallel::<f32>(weights.len().div_ceil(BLOCK), 1, |index, slot| {
            slot[0].write(block(index).iter().fold(0.0, |largest, weight| weight.abs().max(largest)));
        });
        let scale_values = values::<f32>(&scales);
        let codes = filled_in_parallel::<u8>(weights.len().div_ceil(2), BLOCK / 2, |index, bytes| {
            let (block, scale) = (block(index), scale_values[index].max(SMALLEST_SCALE));
            let mut scaled = [0.0; BLOCK];
            // bitsandbytes multiplies by the reciprocal, but divides in a short last block. The last bit can differ.
            match block.len() {
                BLOCK => scaled.iter_mut().zip(block).for_each(|(slot, weight)| *slot = weight * (1.0 / scale)),
                _ => scaled.iter_mut().zip(block).for_each(|(slot, weight)| *slot = weight / scale),
            }
            let mut ranks = [0_u32; BLOCK];
            for bound in self.bounds {
                ranks.iter_mut().zip(scaled).for_each(|(rank, value)| *rank += u32::from(value > bound));
            }
            let code = |rank: u32| self.ascending[rank as usize & 15];
            for (byte, [first, second]) in bytes.iter_mut().zip(ranks.as_chunks().0) {
                byte.write(code(*first) << 4 | code(*second));
            }
        });
        (codes, scales)
    }

    fn quantize_portable(&self, weights: &Tensor) -> (Tensor, Tensor) {
        let (count, device) = (weights.numel(), weights.device());
        let padding = (count.next_multiple_of(BLOCK) - count) as i64;
        let blocks = weights.constant_pad_nd([0, padding]).view([-1, BLOCK as i64]);
        let scales = blocks.abs().amax([1], true);
        let divisors = scales.clamp_min(f64::from(SMALLEST_SCALE));
        let scaled = &blocks * divisors.reciprocal();
        if padding > 0 {
            scaled.get(-1).copy_(&(blocks.get(-1) / divisors.get(-1)));
        }
        let ranks = scaled.view([-1]).bucketize(&Tensor::from_slice(&self.bounds).to(device), true, false);
        let codes = Tensor::from_slice(&self.ascending).to(device).index_select(0, &ranks).view([-1, 2]);
        let packed = codes.select(1, 0).bitwise_left_shift_tensor_scalar(4) + codes.select(1, 1);
        (packed.narrow(0, 0, count.div_ceil(2) as i64), scales.view([-1]))
    }

    /// The two values that each byte stands for.
    fn pairs(&self) -> [[f32; 2]; 256] {
        std::array::from_fn(|byte| [self.levels[byte >> 4], self.levels[byte & 15]])
    }

    fn dequantize_fused(&self, codes: &[u8], scales: &[f32], count: usize) -> Tensor {
        let pairs = self.pairs();
        let even = filled_in_parallel::<f32>(codes.len() * 2, BLOCK, |index, weights| {
            let scale = scales[index];
            for ([first, second], &byte) in weights.as_chunks_mut().0.iter_mut().zip(&codes[index * BLOCK / 2..]) {
                let pair = pairs[usize::from(byte)];
                first.write(pair[0] * scale);
                second.write(pair[1] * scale);
            }
        });
        even.narrow(0, 0, count as i64)
    }

    fn dequantize_portable(&self, codes: &Tensor, scales: &Tensor, count: usize) -> Tensor {
        let pairs = Tensor::from_slice(self.pairs().as_flattened()).view([256, 2]).to(codes.device());
        let padding = (scales.numel() * BLOCK / 2 - codes.numel()) as i64;
        let levels = pairs.index_select(0, &codes.constant_pad_nd([0, padding]).to_kind(Kind::Int));
        (levels.view([-1, BLOCK as i64]) * scales.unsqueeze(1)).view([-1]).narrow(0, 0, count as i64)
    }
}
