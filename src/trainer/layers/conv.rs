//! Runs a 2-D convolution with a square kernel, over any kind of weight.

use nibble::model::vision::Window;
use tch::Tensor;

use super::{Pass, Weight};
use crate::runtime::context::Compute;

pub struct Conv {
    pub weight: Weight,
    pub bias: Option<Tensor>,
    pub window: Window,
    pub compute: Compute,
}

impl Conv {
    /// Convolves `[batch, inputs, height, width]` with a weight of `[outputs, inputs, size, size]`.
    pub fn forward(&self, input: &Tensor, pass: Pass) -> Tensor {
        let Window { stride, padding, .. } = self.window;
        let [input, weight] =
            [input, &self.weight.values(pass)].map(|tensor| self.compute.round(tensor));
        let bias = self.bias.as_ref().map(|bias| self.compute.round(bias));
        self.compute.result(&input.conv2d(&weight, bias, [stride; 2], [padding; 2], [1; 2], 1))
    }
}
