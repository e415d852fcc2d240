//! Fake quantization of a layer's input or output to 8 bits, on one asymmetric grid for the whole
//! tensor.

use tch::{Kind, Tensor};

const STEPS: f64 = 255.0;
/// The running range moves this share of the way towards each batch's range.
const MOMENTUM: f64 = 0.1;

pub struct ActivationQuantizer {
    /// This holds three values: the running minimum, the running maximum, and one that is above 0
    /// once training has rounded.
    pub state: Tensor,
    /// Rounding starts at this step.
    pub delay: u64,
}

/// Returns the lowest value and the step of a grid that covers about this range and holds 0
/// exactly.
fn grid(range: &Tensor) -> (Tensor, Tensor) {
    let step = ((range.get(1) - range.get(0)) / STEPS).clamp_min(1e-12);
    ((range.get(0).neg() / &step + 0.5).floor().clamp(0.0, STEPS).neg() * &step, step)
}

/// Rounds with a straight-through estimator: the gradient passes inside the grid, and not outside
/// it.
fn round(values: &Tensor, range: &Tensor) -> Tensor {
    let (low, step) = grid(range);
    let inside = values.clamp_tensor(Some(&low), Some(&(&low + &step * STEPS)));
    let rounded = tch::no_grad(|| ((&inside - &low) / &step + 0.5).floor() * step + low);
    if inside.requires_grad() { (rounded - inside.detach()) + inside } else { rounded }
}

impl ActivationQuantizer {
    /// Rounds on the batch's own range, and updates the running range that evaluation uses.
    pub fn train(&self, values: Tensor, step: u64) -> Tensor {
        let (low, high) = values.detach().aminmax(None, false);
        let rounds = step >= self.delay;
        let seen = Tensor::stack(
            &[low.clamp_max(0.0), high.clamp_min(0.0), low.full_like(i64::from(rounds))],
            0,
        );
        let _ = self.state.shallow_clone().lerp_(&seen, MOMENTUM.max(1.0 / (step + 1) as f64));
        if rounds { round(&values, &seen) } else { values }
    }

    pub fn evaluate(&self, values: Tensor) -> Tensor {
        // The choice is made on the device, so that the host does not wait for a GPU at every
        // layer.
        round(&values, &self.state).where_self(&self.state.get(2).gt(0.0), &values)
    }

    /// Returns whether evaluation rounds, which it does only once training has.
    pub fn is_active(&self) -> bool {
        self.state.double_value(&[2]) > 0.0
    }

    /// Returns the lowest value, the highest value and the step of evaluation's grid.
    pub fn grid(&self) -> [f32; 3] {
        let (low, step) = grid(&self.state);
        [low.shallow_clone(), low + &step * STEPS, step]
            .map(|value| value.to_kind(Kind::Float).double_value(&[]) as f32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_close;

    #[test]
    fn rounds_after_the_delay_and_passes_the_gradient_inside_its_range() {
        let quantizer =
            ActivationQuantizer { state: Tensor::zeros([3], tch::kind::FLOAT_CPU), delay: 1 };
        let values = Tensor::from_slice(&[-5.0_f32, 0.0, 2.5, 3.4, 250.0]);
        assert!(
            quantizer.train(values.copy(), 0).equal(&values)
                && quantizer.evaluate(values.copy()).equal(&values)
        );
        // Halves round up.
        assert_close(
            &quantizer.train(values.copy(), 1),
            &Tensor::from_slice(&[-5.0_f32, 0.0, 3.0, 3.0, 250.0]),
            1e-6,
            "rounded",
        );
        assert_eq!(quantizer.grid(), [-5.0, 250.0, 1.0]);

        let wider = Tensor::from_slice(&[-9.0_f32, 7.2, 300.0]).set_requires_grad(true);
        let clipped = quantizer.evaluate(wider.shallow_clone());
        clipped.sum(None).backward();
        assert_close(&clipped, &Tensor::from_slice(&[-5.0_f32, 7.0, 250.0]), 1e-6, "clipped");
        assert_eq!(Vec::<f32>::try_from(wider.grad()).unwrap(), [0.0, 1.0, 0.0]);
        assert_eq!(quantizer.train(values.zeros_like(), 2).abs().sum(None).double_value(&[]), 0.0);
    }
}
