//! PEFT's low-rank adapter.

use tch::Tensor;

use super::Pass;

pub struct Lora {
    /// `[rank, in]`
    pub down: Tensor,
    /// `[out, rank]`
    pub up: Tensor,
    pub scale: f64,
    pub dropout: f64,
}

impl Lora {
    /// `base` is the frozen weight's product with `input`.
    pub fn adapt(&self, base: Tensor, input: &Tensor, pass: Pass) -> Tensor {
        let reduced = input.dropout(self.dropout, pass != Pass::Eval).matmul(&self.down.tr()) * self.scale;
        base.addmm(&reduced, &self.up.tr())
    }
}
