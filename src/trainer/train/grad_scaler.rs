//! Dynamic loss scaling, which keeps small gradients from underflowing in float16.
//!
//! It follows PyTorch's `torch.amp.GradScaler`. The serialized field names are stored data.

use nibble::params::{Device, MixedPrecision, Params};
use serde::{Deserialize, Serialize};
use tch::Kind;

use crate::runtime::context::Context;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GradScaler {
    /// The loss is multiplied by this before the backward pass.
    pub scale: f64,
    good_steps: u32,
    growth_factor: f64,
    backoff_factor: f64,
    growth_interval: u32,
}

impl GradScaler {
    /// Returns a scaler if any of the run's matrix products is in float16.
    pub fn if_needed(params: &Params, context: Context) -> Option<GradScaler> {
        let precision = context.precision(params);
        // The four settings belong to `mixed_precision=fp16`. Any other use of float16 gets
        // PyTorch's defaults.
        let is_explicit = params.device.mixed_precision == MixedPrecision::Fp16;
        let settings = if is_explicit { params.device.clone() } else { Device::default() };
        let Device { init_scale, growth_factor, backoff_factor, growth_interval, .. } = settings;
        let scaler = GradScaler {
            scale: init_scale,
            good_steps: 0,
            growth_factor,
            backoff_factor,
            growth_interval,
        };
        [precision.dense.kind, precision.quantized.kind].contains(&Kind::Half).then_some(scaler)
    }

    /// Multiplies the scale by `backoff_factor` after an overflow, and by `growth_factor` after
    /// `growth_interval` finite steps in a row.
    pub fn update(&mut self, gradients_finite: bool) {
        self.good_steps = if gradients_finite { self.good_steps + 1 } else { 0 };
        if !gradients_finite {
            self.scale *= self.backoff_factor;
        } else if self.good_steps == self.growth_interval {
            self.good_steps = 0;
            if self.scale * self.growth_factor <= f64::from(f32::MAX) {
                self.scale *= self.growth_factor;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backs_off_at_once_and_grows_after_an_unbroken_interval() {
        let mut scaler = GradScaler {
            scale: 8.0,
            good_steps: 0,
            growth_factor: 3.0,
            backoff_factor: 0.25,
            growth_interval: 2,
        };
        let scales = [true, false, true, true, true].map(|finite| {
            scaler.update(finite);
            scaler.scale
        });
        assert_eq!(scales, [8.0, 2.0, 2.0, 6.0, 6.0]);
    }
}
