use tch::{Kind, Tensor};

use super::Input;
use crate::kernels::{Kernels, rms_norm};

/// Normalises the last axis in f32: LayerNorm if it has a bias, and otherwise RMSNorm.
pub struct Norm {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    pub eps: f64,
    pub kernels: Kernels,
}

impl Norm {
    /// The result is of `kind`.
    pub fn forward(&self, input: &Tensor, kind: Kind) -> Tensor {
        let (Norm { weight, eps, .. }, input) = (self, input.to_kind(Kind::Float));
        match &self.bias {
            Some(bias) => {
                input.layer_norm(weight.size(), Some(weight), Some(bias), *eps, false).to_kind(kind)
            }
            None => rms_norm(&input, weight, *eps, kind, self.kernels),
        }
    }

    pub fn feed(&self, input: &Tensor, kind: Kind) -> Input {
        let (weight, bias) =
            (self.weight.shallow_clone(), self.bias.as_ref().map(Tensor::shallow_clone));
        let norm = Norm { weight, bias, ..*self };
        Input::derived(input, move |input| norm.forward(input, kind))
    }
}
