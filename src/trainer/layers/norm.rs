//! LayerNorm and RMSNorm, as `torch.nn.LayerNorm` and transformers' `LlamaRMSNorm` define them.

use tch::{Kind, Tensor};

use super::Input;
use crate::ffi::detached;
use crate::kernels::{Kernels, add_and_rms_norm, rms_norm};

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
            None => rms_norm(&input, &self.gain(), *eps, kind, self.kernels),
        }
    }

    /// Normalises `input` for a linear layer, whose backward pass recomputes the result.
    pub fn feed(&self, input: &Tensor, kind: Kind) -> Input {
        let norm = self.share();
        Input::derived(input, move |input| norm.forward(input, kind))
    }

    /// Adds a sublayer's output to the residual stream, if there is one, and does what [`Self::feed`]
    /// does with the sum. It returns both.
    pub fn add_and_feed(
        &self,
        stream: &Tensor,
        addend: Option<Tensor>,
        kind: Kind,
    ) -> (Tensor, Input) {
        if self.bias.is_some() {
            let sum = addend.map_or_else(|| stream.shallow_clone(), |addend| stream + addend);
            return (sum.shallow_clone(), self.feed(&sum, kind));
        }
        let [sum, normed] =
            add_and_rms_norm(stream, addend.as_ref(), &self.gain(), self.eps, kind, self.kernels);
        let (norm, kept) = (self.share(), detached(&sum));
        (sum, Input::recomputed(normed, move || norm.forward(&kept, kind)))
    }

    fn gain(&self) -> Tensor {
        if self.adds_one { &self.weight + 1.0 } else { self.weight.shallow_clone() }
    }

    fn share(&self) -> Norm {
        let bias = self.bias.as_ref().map(Tensor::shallow_clone);
        Norm { weight: self.weight.shallow_clone(), bias, ..*self }
    }
}
