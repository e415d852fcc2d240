//! The angles of rotary position embedding.

use std::f64::consts::TAU;

use nibble::model::{RopeScaling, TextConfig};
use tch::{Device, Kind, Tensor};

use crate::kernels::Rotation;

pub struct Rope {
    radians_per_position: Tensor,
}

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

/// Of each pair of features, before any scaling.
fn frequencies(config: &TextConfig) -> impl Iterator<Item = f64> {
    (0..config.head_dim / 2)
        .map(|pair| config.rope_theta.powf(-2.0 * pair as f64 / config.head_dim as f64))
}

impl Rope {
    pub fn new(config: &TextConfig, device: Device) -> Rope {
        let frequencies = Vec::from_iter(
            frequencies(config).map(|plain| scaled(plain, config.rope_scaling) as f32),
        );
        Rope { radians_per_position: Tensor::from_slice(&frequencies).to(device) }
    }

    /// What the scaling divides each frequency by.
    pub fn divisors(config: &TextConfig) -> Vec<f32> {
        frequencies(config)
            .map(|plain| (plain / scaled(plain, config.rope_scaling)) as f32)
            .collect()
    }

    pub fn at(&self, positions: &Tensor) -> Rotation {
        Rotation::by(&positions.to_kind(Kind::Float).outer(&self.radians_per_position))
    }
}
