//! One transformer block, normalised before each half.

use std::rc::Rc;

use tch::Tensor;

use super::{Attention, KeyValues, Linear, Norm, Pass, Rows};
use crate::bridge::with_backward;

/// SwiGLU if it has a gate, and otherwise GPT-2's GELU.
pub struct Mlp {
    pub gate: Option<Linear>,
    pub up: Linear,
    pub down: Linear,
}

impl Mlp {
    fn forward(&self, input: &Tensor, pass: Pass) -> Tensor {
        let up = self.up.forward(input, pass);
        let activated =
            self.gate.as_ref().map_or_else(|| up.gelu("tanh"), |gate| gate.forward(input, pass).silu() * &up);
        self.down.forward(&activated, pass)
    }
}

pub struct Block {
    pub attention_norm: Norm,
    pub attention: Attention,
    pub mlp_norm: Norm,
    pub mlp: Mlp,
}

impl Block {
    pub fn forward(&self, input: &Tensor, rows: &Rows, cache: &mut [KeyValues], pass: Pass) -> Tensor {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        let hidden = input + self.attention.forward(&self.attention_norm.forward(input), rows, cache, pass);
        &hidden + self.mlp.forward(&self.mlp_norm.forward(&hidden), pass)
    }

    /// Keeps only the input, and runs the block again when its gradients are due.
    pub fn forward_to_recompute(self: &Rc<Self>, input: &Tensor, rows: &Rc<Rows>, pass: Pass) -> Tensor {
        let tracked = || input.detach().set_requires_grad(true);
        // Frozen embeddings want no gradient, but the block's own parameters must still be reached.
        let input = if input.requires_grad() { input.shallow_clone() } else { tracked() };
        let (block, kept_rows, kept) = (Rc::clone(self), Rc::clone(rows), tracked());
        let backward = move |gradient: Tensor| {
            tch::with_grad(|| (block.forward(&kept, &kept_rows, &mut [], pass) * gradient).sum(None).backward());
            vec![kept.grad()]
        };
        with_backward(&[&input], || self.forward(&input, rows, &mut [], pass), backward)
    }
}
