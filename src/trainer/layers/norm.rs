use tch::Tensor;

/// Normalises the last axis.
pub struct Norm {
    pub weight: Tensor,
    pub eps: f64,
}

impl Norm {
    pub fn forward(&self, input: &Tensor) -> Tensor {
        input.rms_norm(self.weight.size(), Some(&self.weight), self.eps)
    }
}
