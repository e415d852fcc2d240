//! A linear layer: any kind of weight, with an adapter on top if it is targeted.

use std::rc::Rc;

use tch::{Kind, Tensor};

use super::{Lora, Pass};
use crate::bridge::with_backward;
use crate::context::Compute;
use crate::quant::{Frozen, Levels, Searched};

pub enum Weight {
    Frozen(Rc<dyn Frozen>),
    /// It keeps its file's layout, which for GPT-2 is `[in, out]`.
    Trainable {
        tensor: Tensor,
        inputs_first: bool,
        compute: Compute,
    },
    Searched(Searched),
    /// A finished search, read from a packed file.
    Settled(Levels),
}

pub struct Linear {
    pub weight: Weight,
    pub bias: Option<Tensor>,
    pub lora: Option<Lora>,
}

impl Weight {
    pub fn multiply(&self, input: &Tensor, pass: Pass) -> Tensor {
        match self {
            // Plain autograd would keep every dequantized weight alive until the backward pass.
            Weight::Frozen(frozen) => {
                let kept = Rc::clone(frozen);
                with_backward(&[input], || frozen.forward(input), move |gradient| vec![kept.backward(&gradient)])
            }
            Weight::Trainable { tensor, inputs_first: true, compute } => compute.matmul(input, tensor),
            Weight::Trainable { tensor, compute, .. } => compute.matmul(input, &tensor.tr()),
            Weight::Searched(searched) => searched.compute.matmul(input, &self.values(pass).tr()),
            Weight::Settled(levels) => input.matmul(&levels.values().tr()),
        }
    }

    /// In its file's layout. Only training sees a searched weight soft.
    pub fn values(&self, pass: Pass) -> Tensor {
        match (self, pass) {
            (Weight::Frozen(frozen), _) => frozen.dequantize().to_kind(Kind::Float),
            (Weight::Trainable { tensor, .. }, _) => tensor.shallow_clone(),
            (Weight::Searched(searched), Pass::Train { step, .. }) => searched.at_step(step),
            (Weight::Searched(searched), _) => searched.levels().values(),
            (Weight::Settled(levels), _) => levels.values(),
        }
    }

    pub fn levels(&self) -> Option<Levels> {
        match self {
            Weight::Searched(searched) => Some(searched.levels()),
            Weight::Settled(levels) => Some(levels.shallow_clone()),
            _ => None,
        }
    }

    pub fn trainable(&self) -> Option<&Tensor> {
        match self {
            Weight::Trainable { tensor, .. } => Some(tensor),
            _ => None,
        }
    }
}

impl Linear {
    pub fn forward(&self, input: &Tensor, pass: Pass) -> Tensor {
        let mut output = self.weight.multiply(input, pass);
        if let Some(lora) = &self.lora {
            output = lora.adapt(output, input, pass);
        }
        if let Some(bias) = &self.bias {
            output += bias;
        }
        output
    }
}
