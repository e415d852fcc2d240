//! bitsandbytes' blockwise 8-bit format, for double quantization and 8-bit AdamW.
//!
//! In each block of 256 values, `value = levels[index] · absmax`. The levels are finest near zero,
//! as in bitsandbytes' `create_dynamic_map`.

use tch::{Device, Kind, Tensor};

pub const BLOCK: i64 = 256;

pub struct DynamicMap {
    pub levels: Tensor,
}

/// Returns the centres of the intervals of seven decades. The lowest decade has `first_count`
/// intervals, and each next one has twice as many.
fn centres(first_count: i32) -> impl Iterator<Item = f32> {
    (0..7).flat_map(move |decade| {
        let count = first_count << decade;
        (0..count).map(move |index| {
            ((0.1 + 0.9 * (f64::from(index) + 0.5) / f64::from(count)) * 10_f64.powi(decade - 6))
                as f32
        })
    })
}

impl DynamicMap {
    pub fn signed(device: Device) -> DynamicMap {
        DynamicMap::new(
            centres(1).flat_map(|level| [level, -level]).chain([0.0, 1.0]).collect(),
            device,
        )
    }

    /// Returns the map for variances. Where bitsandbytes has 0, it repeats the lowest level,
    /// because a variance that rounded to 0 under a mean that did not would make a huge step.
    pub fn positive(device: Device) -> DynamicMap {
        DynamicMap::new(centres(2).chain(centres(2).next()).chain([1.0]).collect(), device)
    }

    fn new(mut levels: Vec<f32>, device: Device) -> DynamicMap {
        levels.sort_by(f32::total_cmp);
        DynamicMap { levels: Tensor::from_slice(&levels).to(device) }
    }

    /// Returns the u8 index of each flat value, and each block's largest magnitude.
    pub fn quantize(&self, values: &Tensor) -> (Tensor, Tensor) {
        let blocks = blocks(values);
        let scales = blocks.abs().amax([1], true);
        let bounds = (self.levels.narrow(0, 0, 255) + self.levels.narrow(0, 1, 255)) / 2.0;
        let indices = (blocks / scales.clamp_min(1e-38)).bucketize(&bounds, true, false);
        (
            indices.view([-1]).narrow(0, 0, values.numel() as i64).to_kind(Kind::Uint8),
            scales.view([-1]),
        )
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
        let expected = [
            (0, -0.992_968_74),
            (1, -0.978_906_3),
            (127, 0.0),
            (128, 5.5e-7),
            (129, 3.25e-6),
            (255, 1.0),
        ];
        for (index, value) in expected {
            assert!(
                (levels[index] - value).abs() <= f32::abs(value) * f32::EPSILON,
                "{index}: {}",
                levels[index]
            );
        }
    }
}
