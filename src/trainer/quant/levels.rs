//! A weight whose every value is one of 2^bits levels, evenly spaced from −1 to 1, times its output channel's scale.

use tch::{Kind, Tensor};

use super::bit_packing::PackedCodes;

pub struct Levels {
    /// The level's number, in u8 and in the weight's shape.
    pub codes: Tensor,
    /// `[outputs, 1, …]`. The classic recipe has none.
    pub scales: Option<Tensor>,
    pub bits: u8,
}

/// The last level's number.
pub fn top(bits: u8) -> f64 {
    f64::from((1_u8 << bits) - 1)
}

/// The value at a level's number, or between two.
pub fn level_at(position: &Tensor, bits: u8) -> Tensor {
    position * (2.0 / top(bits)) - 1.0
}

impl Levels {
    pub fn values(&self) -> Tensor {
        self.scales
            .iter()
            .fold(level_at(&self.codes.to_kind(Kind::Float), self.bits), |values, scales| {
                values * scales
            })
    }

    pub fn packed(&self) -> Tensor {
        PackedCodes::pack(&self.codes.reshape([-1]), self.bits).to_bytes()
    }

    /// The length of [`Self::packed`] for a weight of this shape.
    pub fn packed_length(shape: &[i64], bits: u8) -> i64 {
        (shape.iter().product::<i64>() + 7) / 8 * i64::from(bits)
    }

    pub fn unpacked(bytes: Tensor, scales: Option<Tensor>, bits: u8, shape: &[i64]) -> Levels {
        Levels {
            codes: PackedCodes::from_bytes(bytes, bits, shape.iter().product())
                .unpack()
                .view(shape),
            scales,
            bits,
        }
    }

    /// Between neighbouring levels.
    pub fn spacing(&self) -> f64 {
        2.0 / top(self.bits)
    }

    pub fn shallow_clone(&self) -> Levels {
        Levels {
            codes: self.codes.shallow_clone(),
            scales: self.scales.as_ref().map(Tensor::shallow_clone),
            bits: self.bits,
        }
    }
}
