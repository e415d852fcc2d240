//! Normalises a feature map by channel, as `torch.nn.BatchNorm2d` does.

use tch::Tensor;

use super::Pass;

const MOMENTUM: f64 = 0.1;

/// Computes `(x - mean) / √(variance + EPS) × weight + bias` for each channel of
/// `[batch, channels, height, width]`. Training uses the batch's statistics, and evaluation the
/// running ones.
pub struct BatchNorm {
    pub weight: Tensor,
    pub bias: Tensor,
    pub mean: Tensor,
    pub variance: Tensor,
}

impl BatchNorm {
    pub const EPS: f64 = 1e-5;

    pub fn forward(&self, input: &Tensor, pass: Pass) -> Tensor {
        let momentum = match pass {
            // One value for each channel has no variance.
            _ if input.numel() == self.weight.numel() => None,
            // The average is plain at first, so that a short run does not end on the statistics
            // that it started with.
            Pass::Train { step, .. } => Some(MOMENTUM.max(1.0 / (step + 1) as f64)),
            Pass::Calibrate { share } => Some(share),
            Pass::Eval | Pass::Base | Pass::Decode { .. } => None,
        };
        let [weight, bias, mean, variance] =
            [&self.weight, &self.bias, &self.mean, &self.variance].map(Some);
        input.batch_norm(
            weight,
            bias,
            mean,
            variance,
            momentum.is_some(),
            momentum.unwrap_or(0.0),
            Self::EPS,
            true,
        )
    }
}
