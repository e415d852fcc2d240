//! Computes the angles of rotary position embedding (RoPE, <https://arxiv.org/abs/2104.09864>).

use std::f64::consts::TAU;

use nibble::model::rope::{RopeScaling, RopeSpec};
use tch::{Device, Kind, Tensor};

use crate::kernels::Rotation;

pub struct Rope {
    radians_per_position: Tensor,
}

/// Scales one frequency as transformers' `modeling_rope_utils.py` does for each `rope_type`.
fn scaled(frequency: f64, scaling: RopeScaling) -> f64 {
    match scaling {
        RopeScaling::None => frequency,
        RopeScaling::Linear { factor } => frequency / factor,
        RopeScaling::Llama3 {
            factor,
            low_frequency_factor,
            high_frequency_factor,
            original_positions,
        } => {
            let turns = original_positions * frequency / TAU;
            let kept = ((turns - low_frequency_factor)
                / (high_frequency_factor - low_frequency_factor))
                .clamp(0.0, 1.0);
            frequency * (kept + (1.0 - kept) / factor)
        }
    }
}

/// Returns the unscaled frequency `theta^(-2i / dim)` of each pair `i` of features.
fn frequencies(spec: RopeSpec) -> impl Iterator<Item = f64> {
    (0..spec.dim / 2).map(move |pair| spec.theta.powf(-2.0 * pair as f64 / spec.dim as f64))
}

impl Rope {
    pub fn new(spec: RopeSpec, device: Device) -> Rope {
        let frequencies =
            Vec::from_iter(frequencies(spec).map(|plain| scaled(plain, spec.scaling) as f32));
        Rope { radians_per_position: Tensor::from_slice(&frequencies).to(device) }
    }

    /// Returns what the scaling divides each frequency by, which GGUF stores as `rope_freqs`.
    pub fn divisors(spec: RopeSpec) -> Vec<f32> {
        frequencies(spec).map(|plain| (plain / scaled(plain, spec.scaling)) as f32).collect()
    }

    /// Returns the rotation by the `[tokens, dim / 2]` angles `position × frequency`.
    pub fn at(&self, positions: &Tensor) -> Rotation {
        Rotation::by(&positions.to_kind(Kind::Float).outer(&self.radians_per_position))
    }
}
