use tch::Tensor;

use super::Pass;

const MOMENTUM: f64 = 0.1;

/// Normalises each channel: by the batch in training, and by running statistics otherwise.
pub struct BatchNorm {
    pub weight: Tensor,
    pub bias: Tensor,
    pub mean: Tensor,
    pub variance: Tensor,
}

impl BatchNorm {
    pub const EPS: f64 = 1e-5;

    pub fn forward(&self, input: &Tensor, pass: Pass) -> Tensor {
        let share = match pass {
            // One value for each channel has no variance.
            _ if input.numel() == self.weight.numel() => None,
            // A plain average at first, so that a short run does not end on the statistics that it started with.
            Pass::Train { step, .. } => Some(MOMENTUM.max(1.0 / (step + 1) as f64)),
            Pass::Calibrate { share } => Some(share),
            Pass::Eval | Pass::Base => None,
        };
        let [weight, bias, mean, variance] =
            [&self.weight, &self.bias, &self.mean, &self.variance].map(Some);
        input.batch_norm(
            weight,
            bias,
            mean,
            variance,
            share.is_some(),
            share.unwrap_or(0.0),
            Self::EPS,
            true,
        )
    }
}
