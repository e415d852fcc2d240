//! The MLP that every text architecture uses.

use nibble::model::layer_spec::Activation;
use tch::Tensor;

use super::{FusedLinear, Input, Pass};
use crate::kernels::{Gating, Kernels, swiglu};

pub struct Mlp {
    pub up: FusedLinear,
    pub activation: Activation,
    pub down: FusedLinear,
    pub kernels: Kernels,
}

/// Applies an activation to the `[tokens, features]` result of an MLP's first projections.
pub(super) fn activate(inner: &Tensor, activation: Activation, kernels: Kernels) -> Tensor {
    match activation {
        Activation::Relu => inner.relu(),
        Activation::Gelu => inner.gelu("none"),
        Activation::Geglu => {
            let halves = inner.chunk(2, 1);
            halves[0].gelu("none") * &halves[1]
        }
        Activation::GeluTanh => inner.gelu("tanh"),
        Activation::Swiglu => swiglu(inner, Gating::SILU, kernels),
        Activation::GegluTanh => swiglu(inner, Gating::GELU_TANH, kernels),
        Activation::ClampedSwiglu { alpha, limit } => {
            let gating =
                Gating { linear: alpha as f32, cubic: 0.0, limit: limit as f32, shift: 1.0 };
            swiglu(inner, gating, kernels)
        }
    }
}

impl Mlp {
    /// Computes `down(activation(up(input)))`, from and to `[tokens, hidden]`.
    pub fn forward(&self, input: Input, pass: Pass) -> Tensor {
        self.down.forward(Input::derived(&self.up.forward(input, pass), self.activation()), pass)
    }

    pub fn activation(&self) -> impl Fn(&Tensor) -> Tensor + use<> {
        let Mlp { activation, kernels, .. } = *self;
        move |inner: &Tensor| activate(inner, activation, kernels)
    }
}
