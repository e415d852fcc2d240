//! A linear layer: any kind of weight, with an adapter on top if it is targeted.

use std::rc::Rc;

use tch::Tensor;

use super::{Lora, Pass};
use crate::bridge::with_backward;
use crate::context::Compute;
use crate::quant::Frozen;

pub enum Weight {
    Frozen(Rc<dyn Frozen>),
    /// It keeps its file's layout, which for GPT-2 is `[in, out]`.
    Trainable {
        tensor: Tensor,
        inputs_first: bool,
        compute: Compute,
    },
}

pub struct Linear {
    pub weight: Weight,
    pub bias: Option<Tensor>,
    pub lora: Option<Lora>,
}

impl Weight {
    pub fn multiply(&self, input: &Tensor) -> Tensor {
        match self {
            // Plain autograd would keep every dequantized weight alive until the backward pass.
            Weight::Frozen(frozen) => {
                let kept = Rc::clone(frozen);
                with_backward(&[input], || frozen.forward(input), move |gradient| vec![kept.backward(&gradient)])
            }
            Weight::Trainable { tensor, inputs_first: true, compute } => compute.matmul(input, tensor),
            Weight::Trainable { tensor, compute, .. } => compute.matmul(input, &tensor.tr()),
        }
    }

    pub fn trainable(&self) -> Option<&Tensor> {
        match self {
            Weight::Frozen(_) => None,
            Weight::Trainable { tensor, .. } => Some(tensor),
        }
    }
}

impl Linear {
    pub fn forward(&self, input: &Tensor, pass: Pass) -> Tensor {
        let mut output = self.weight.multiply(input);
        if let Some(lora) = &self.lora {
            output = lora.adapt(output, input, pass);
        }
        if let Some(bias) = &self.bias {
            output += bias;
        }
        output
    }
}
