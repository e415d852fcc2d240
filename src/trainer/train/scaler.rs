//! Dynamic loss scaling, which keeps small gradients from vanishing in float16. PyTorch's `GradScaler` rule.

use nibble::params::{Device, MixedPrecision, Params};
use serde::{Deserialize, Serialize};
use tch::Kind;

use crate::runtime::context::Context;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaler {
    pub scale: f64,
    good_steps: u32,
    growth_factor: f64,
    backoff_factor: f64,
    growth_interval: u32,
}

impl Scaler {
    pub fn if_needed(params: &Params, context: Context) -> Option<Scaler> {
        let precision = context.precision(params);
        // The four settings belong to `mixed_precision=fp16`. Any other use of float16 gets PyTorch's defaults.
        let is_explicit = params.device.mixed_precision == MixedPrecision::Fp16;
        let settings = if is_explicit { params.device.clone() } else { Device::default() };
        let Device { init_scale, growth_factor, backoff_factor, growth_interval, .. } = settings;
        let scaler = Scaler {
            scale: init_scale,
            good_steps: 0,
            growth_factor,
            backoff_factor,
            growth_interval,
        };
        [precision.dense.kind, precision.quantized.kind].contains(&Kind::Half).then_some(scaler)
    }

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
        let mut scaler = Scaler {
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
