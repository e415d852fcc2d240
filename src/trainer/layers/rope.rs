//! Computes the angles of rotary position embedding (RoPE, <https://arxiv.org/abs/2104.09864>).

use nibble::model::rope::RopeSpec;
use tch::{Device, Kind, Tensor};

use crate::ffi::upload;
use crate::kernels::Rotation;

pub struct Rope {
    pub spec: RopeSpec,
    /// These are the frequencies of a sequence that is not longer than the original.
    radians_per_position: Tensor,
}

fn frequencies(spec: &RopeSpec, length: i64, device: Device) -> Tensor {
    upload(&Tensor::from_slice(&spec.frequencies(length)).to_kind(Kind::Float), device)
}

impl Rope {
    pub fn new(spec: &RopeSpec, device: Device) -> Rope {
        Rope { spec: spec.clone(), radians_per_position: frequencies(spec, 0, device) }
    }

    /// Returns the rotation by the `[tokens, dim / 2]` angles `position × frequency`, for rows of
    /// `lengths` tokens whose first positions are `start_positions`. Where the frequencies depend on the
    /// length, each row has its own, so that it does not depend on the rest of its batch.
    pub fn at(&self, positions: &Tensor, lengths: &[i64], start_positions: &[i64]) -> Rotation {
        let positions = positions.to_kind(Kind::Float);
        let ends = start_positions.iter().zip(lengths).map(|(first, length)| first + length);
        let is_long = |end| self.spec.constant_up_to().is_some_and(|limit| end > limit);
        let angles = if ends.clone().any(is_long) {
            let of_row =
                |(row, end): (Tensor, i64)| row.outer(&frequencies(&self.spec, end, row.device()));
            let rows = positions.split_with_sizes(lengths, 0).into_iter().zip(ends);
            Tensor::cat(&Vec::from_iter(rows.map(of_row)), 0)
        } else {
            positions.outer(&self.radians_per_position)
        };
        Rotation::by(&angles, self.spec.gain, self.spec.is_interleaved)
    }

    /// Returns the rotation for `[tokens, dim / 2]` positions, one for each pair of features.
    pub fn at_each_pair(&self, positions: &Tensor) -> Rotation {
        let angles = positions.to_kind(Kind::Float) * &self.radians_per_position;
        Rotation::by(&angles, self.spec.gain, self.spec.is_interleaved)
    }
}
