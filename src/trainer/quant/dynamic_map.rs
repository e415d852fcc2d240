//! bitsandbytes' 8-bit format: blocks of 256 values, each an index into a table that is finest near zero.

use tch::{Device, Kind, Tensor};

const BLOCK: i64 = 256;

pub struct DynamicMap {
    pub levels: Tensor,
}

impl DynamicMap {
    /// Seven decades, each cut twice as finely as the one below; then 0 and 1.
    pub fn signed(device: Device) -> DynamicMap {
        let mut levels = vec![0.0, 1.0];
        for decade in 0..7 {
            let intervals = 1 << decade;
            for interval in 0..intervals {
                let centre = 0.1 + 0.9 * (f64::from(interval) + 0.5) / f64::from(intervals);
                let level = (centre * 10_f64.powi(decade - 6)) as f32;
                levels.extend([level, -level]);
            }
        }
        levels.sort_by(f32::total_cmp);
        DynamicMap { levels: Tensor::from_slice(&levels).to(device) }
    }

    /// The index of each flat value, and each block's largest magnitude.
    pub fn quantize(&self, values: &Tensor) -> (Tensor, Tensor) {
        let blocks = blocks(values);
        let scales = blocks.abs().amax([1], true);
        let bounds = (self.levels.narrow(0, 0, 255) + self.levels.narrow(0, 1, 255)) / 2.0;
        let indices = (blocks / scales.clamp_min(1e-38)).bucketize(&bounds, true, false);
        (indices.view([-1]).narrow(0, 0, values.numel() as i64).to_kind(Kind::Uint8), scales.view([-1]))
    }

    pub fn dequantize(&self, indices: &Tensor, scales: &Tensor) -> Tensor {
        let levels = self.levels.index_select(0, &indices.to_kind(Kind::Int));
        (blocks(&levels) * scales.unsqueeze(1)).view([-1]).narrow(0, 0, indices.numel() as i64)
    }
}

fn blocks(values: &Tensor) -> Tensor {
    values.constant_pad_nd([0, (-(values.numel() as i64)).rem_euclid(BLOCK)]).view([-1, BLOCK])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_holds_bitsandbytes_values() {
        let levels = Vec::<f32>::try_from(DynamicMap::signed(Device::Cpu).levels).unwrap();
        let expected = [(0, -0.992_968_74), (1, -0.978_906_3), (127, 0.0), (128, 5.5e-7), (129, 3.25e-6), (255, 1.0)];
        for (index, value) in expected {
            assert!((levels[index] - value).abs() <= f32::abs(value) * f32::EPSILON, "{index}: {}", levels[index]);
        }
    }
}
