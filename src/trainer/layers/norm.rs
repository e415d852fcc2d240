use tch::Tensor;

/// Normalises the last axis: LayerNorm if it has a bias, and otherwise RMSNorm.
pub struct Norm {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    pub eps: f64,
}

impl Norm {
    pub fn forward(&self, input: &Tensor) -> Tensor {
        match &self.bias {
            Some(bias) => input.layer_norm(self.weight.size(), Some(&self.weight), Some(bias), self.eps, false),
            None => input.rms_norm(self.weight.size(), Some(&self.weight), self.eps),
        }
    }
}
