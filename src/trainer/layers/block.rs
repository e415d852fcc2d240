//! One transformer block, normalised before each half.

use tch::Tensor;

use super::{Attention, KeyValues, Linear, Norm, Pass, Rows};

pub struct Mlp {
    pub gate: Linear,
    pub up: Linear,
    pub down: Linear,
}

impl Mlp {
    fn forward(&self, input: &Tensor, pass: Pass) -> Tensor {
        self.down.forward(&(self.gate.forward(input, pass).silu() * self.up.forward(input, pass)), pass)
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
        if let Pass::Train { seed } = pass {
            tch::manual_seed(seed);
        }
        let hidden = input + self.attention.forward(&self.attention_norm.forward(input), rows, cache, pass);
        &hidden + self.mlp.forward(&self.mlp_norm.forward(&hidden), pass)
    }
}
