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

/// oneDNN's widest kernels take the input channels in blocks of this many.
const CHANNEL_BLOCK: i64 = 16;

impl Conv {
    /// Convolves `[batch, inputs, height, width]` with a weight of `[outputs, inputs, size, size]`.
    pub fn forward(&self, input: &Tensor, pass: Pass) -> Tensor {
        let Window { size, mut stride, padding } = self.window;
        let mut input = input.shallow_clone();
        // For a strided 1×1 kernel with less than a block of channels, oneDNN's backward pass writes
        // past its buffer in libtorch 2.11. Subsampling first gives the same result.
        if size == 1 && padding == 0 && stride > 1 && input.size()[1] < CHANNEL_BLOCK {
            input = input.slice(2, None, None, stride).slice(3, None, None, stride);
            stride = 1;
        }
        let [input, weight] =
            [&input, &self.weight.values(pass)].map(|tensor| self.compute.round(tensor));
        let bias = self.bias.as_ref().map(|bias| self.compute.round(bias));
        self.compute.result(&input.conv2d(&weight, bias, [stride; 2], [padding; 2], [1; 2], 1))
    }
}
