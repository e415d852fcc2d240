//! LayerNorm and RMSNorm, as `torch.nn.LayerNorm` and transformers' `LlamaRMSNorm` define them.

use tch::{Kind, Tensor};

use super::Input;
use crate::kernels::{Kernels, rms_norm};

/// Normalises the last axis in f32: LayerNorm if it has a bias, and otherwise RMSNorm.
pub struct Norm {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    /// Whether an RMSNorm's gain is `1 + weight`, as in Gemma.
    pub adds_one: bool,
    pub eps: f64,
    pub kernels: Kernels,
}

impl Norm {
    /// Returns `(x - mean(x)) / √(var(x) + eps) × weight + bias`, or without a bias `x / √(mean(x²)
    /// + eps) × weight`, converted to `kind`.
    pub fn forward(&self, input: &Tensor, kind: Kind) -> Tensor {
        let Norm { weight, eps, .. } = self;
        let input = input.to_kind(Kind::Float);
        match &self.bias {
            Some(bias) => {
                input.layer_norm(weight.size(), Some(weight), Some(bias), *eps, false).to_kind(kind)
            }
            None if self.adds_one => rms_norm(&input, &(weight + 1.0), *eps, kind, self.kernels),
            None => rms_norm(&input, weight, *eps, kind, self.kernels),
        }
    }

    /// Normalises `input` for a linear layer, whose backward pass recomputes the result.
    pub fn feed(&self, input: &Tensor, kind: Kind) -> Input {
        let weight = self.weight.shallow_clone();
        let bias = self.bias.as_ref().map(Tensor::shallow_clone);
        let norm = Norm { weight, bias, ..*self };
        Input::derived(input, move |input| norm.forward(input, kind))
    }
}
