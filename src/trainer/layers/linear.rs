//! A linear layer: any kind of weight, with an adapter on top if it is targeted.

use std::rc::Rc;

use tch::{Kind, Tensor};

use super::{Lora, Pass};
use crate::ffi::detached;
use crate::quant::{Dense, LearnedScales, Levels, Operand, QuantizedWeight, SlbWeight};
use crate::runtime::context::Compute;

/// A layer's weight, in each of the forms that a job can hold it in.
pub enum Weight {
    Frozen(Rc<dyn QuantizedWeight>),
    /// It keeps its file's layout, which for GPT-2 is `[in, out]`.
    Trainable {
        tensor: Tensor,
        inputs_first: bool,
        compute: Compute,
    },
    /// Calibrated codes under scales that train.
    LearnedScales(Rc<LearnedScales>),
    Slb(SlbWeight),
    /// A finished SLB weight, read from a packed file.
    SlbPacked(Levels),
}

pub struct Linear {
    pub weight: Weight,
    pub bias: Option<Tensor>,
    pub lora: Option<Lora>,
}

impl Weight {
    /// Returns another handle to a text model's weight.
    pub fn share(&self) -> Weight {
        match self {
            Weight::Frozen(frozen) => Weight::Frozen(Rc::clone(frozen)),
            Weight::Trainable { tensor, inputs_first, compute } => Weight::Trainable {
                tensor: tensor.shallow_clone(),
                inputs_first: *inputs_first,
                compute: *compute,
            },
            Weight::LearnedScales(learned) => Weight::LearnedScales(Rc::clone(learned)),
            Weight::Slb(_) | Weight::SlbPacked(_) => unreachable!("only an image model has these"),
        }
    }

    /// Returns the weight as the fused products take it in this pass, if they can.
    pub fn operand(&self, pass: Pass) -> Option<Operand> {
        match self {
            Weight::Frozen(frozen) => Some(Operand::frozen(Rc::clone(frozen))),
            // The transposed copy would cost more than one token's product.
            Weight::Trainable { inputs_first: true, .. } if pass.is_decoding() => None,
            &Weight::Trainable { ref tensor, inputs_first, compute } => {
                let transposed = move |own: Tensor| if inputs_first { own.tr() } else { own };
                let weight = transposed(detached(tensor)).contiguous();
                Some(Operand {
                    matrix: Rc::new(Dense { weight, compute }),
                    sources: vec![tensor.shallow_clone()],
                    chain_rule: Box::new(move |gradient| vec![transposed(gradient)]),
                })
            }
            Weight::LearnedScales(learned) => learned.operand(pass.step()),
            Weight::Slb(_) | Weight::SlbPacked(_) => None,
        }
    }

    /// Returns `input · Wᵀ` in the dtype `kind`. `input` is `[tokens, in]`.
    pub fn multiply(&self, input: &Tensor, kind: Kind, pass: Pass) -> Tensor {
        if let Some(operand) = self.operand(pass) {
            return operand.multiply(input, kind, pass.is_decoding());
        }
        let product = match self {
            Weight::Frozen(_) => unreachable!("a frozen weight is always an operand"),
            Weight::Trainable { tensor, compute, .. } => compute.product(input, tensor),
            Weight::LearnedScales(learned) => learned.multiply(input, kind, pass.step()),
            Weight::Slb(slb) => slb.compute.product(input, &self.values(pass).tr()),
            Weight::SlbPacked(levels) => input.matmul(&levels.values().tr()),
        };
        product.to_kind(kind)
    }

    /// Returns the float weight, in its file's layout. Only training sees an SLB weight soft.
    pub fn values(&self, pass: Pass) -> Tensor {
        match (self, pass) {
            (Weight::Frozen(frozen), _) => frozen.dequantize(Kind::Float),
            (Weight::Trainable { tensor, .. }, _) => tensor.shallow_clone(),
            (Weight::LearnedScales(learned), _) => learned.current().dequantize(Kind::Float),
            (Weight::Slb(slb), Pass::Train { step, .. }) => slb.at_step(step),
            (Weight::Slb(slb), _) => slb.levels().values(),
            (Weight::SlbPacked(levels), _) => levels.values(),
        }
    }

    /// Returns the number of the layer's outputs.
    pub fn outputs(&self) -> i64 {
        match self {
            Weight::Frozen(frozen) => frozen.shape()[0],
            Weight::Trainable { tensor, inputs_first, .. } => {
                tensor.size()[usize::from(*inputs_first)]
            }
            Weight::LearnedScales(_) | Weight::Slb(_) | Weight::SlbPacked(_) => {
                self.values(Pass::Eval).size()[0]
            }
        }
    }

    pub fn levels(&self) -> Option<Levels> {
        match self {
            Weight::Slb(slb) => Some(slb.levels()),
            Weight::SlbPacked(levels) => Some(levels.shallow_clone()),
            Weight::Frozen(_) | Weight::Trainable { .. } | Weight::LearnedScales(_) => None,
        }
    }

    pub fn trainable(&self) -> Option<&Tensor> {
        match self {
            Weight::Trainable { tensor, .. } => Some(tensor),
            Weight::Frozen(_)
            | Weight::LearnedScales(_)
            | Weight::Slb(_)
            | Weight::SlbPacked(_) => None,
        }
    }
}

impl Linear {
    /// Returns the float weight with the adapter merged in.
    pub fn merged(&self) -> Tensor {
        self.lora.as_ref().map_or_else(|| self.weight.values(Pass::Eval), Lora::merged)
    }

    /// Makes a trainable head give `output × scale + shift`, where it gave `output`.
    pub fn rescale(&self, scale: f64, shift: f64) {
        let _no_grad = tch::no_grad_guard();
        let mut weight = self.weight.values(Pass::Eval);
        weight *= scale;
        self.bias.iter().for_each(|bias| bias.shallow_clone().copy_(&(bias * scale + shift)));
    }

    pub fn forward(&self, input: &Tensor, pass: Pass) -> Tensor {
        let mut output = self.weight.multiply(input, Kind::Float, pass);
        if let Some(lora) = self.lora.as_ref().filter(|_| pass.uses_adapters()) {
            output = lora.adapt(output, input, pass);
        }
        if let Some(bias) = &self.bias {
            output += bias;
        }
        output
    }
}
