//! A frozen weight left in the dtype that it was stored in.

use tch::Tensor;

use super::{Frozen, bytes_of};
use crate::context::Compute;

/// An output head is converted to the compute dtype in slices of this size, never whole.
const SLICE_ELEMENTS: i64 = 1 << 21;

pub struct Dense {
    pub weight: Tensor,
    pub compute: Compute,
}

impl Dense {
    fn rows_per_slice(&self) -> i64 {
        let size = self.weight.size();
        if self.compute.takes(self.weight.kind()) { size[0] } else { (SLICE_ELEMENTS / size[1]).max(1) }
    }
}

impl Frozen for Dense {
    fn dequantize(&self) -> Tensor {
        self.weight.shallow_clone()
    }

    fn compute(&self) -> Compute {
        self.compute
    }

    fn bytes(&self) -> usize {
        bytes_of(&self.weight)
    }

    fn forward(&self, input: &Tensor) -> Tensor {
        let slices = self.weight.split(self.rows_per_slice(), 0);
        let mut outputs: Vec<Tensor> = slices.iter().map(|slice| self.compute.matmul(input, &slice.tr())).collect();
        if outputs.len() == 1 { outputs.remove(0) } else { Tensor::cat(&outputs, 1) }
    }

    fn backward(&self, gradient: &Tensor) -> Tensor {
        let rows = self.rows_per_slice();
        let parts = gradient.split(rows, 1).into_iter().zip(self.weight.split(rows, 0));
        let products = parts.map(|(gradient, slice)| self.compute.matmul(&gradient, &slice));
        products.reduce(|sum, product| sum + product).expect("a weight has rows")
    }
}

#[cfg(test)]
mod tests {
    use tch::Kind;

    use super::*;
    use crate::testing::{assert_close, random};

    #[test]
    fn slices_multiply_as_the_whole_does() {
        let weight = random(&[2100, 1024], 0).to_kind(Kind::BFloat16);
        let whole = weight.to_kind(Kind::Float);
        let dense = Dense { weight, compute: Compute::F32 };
        assert!(dense.rows_per_slice() < 2100);
        let (input, gradient) = (random(&[3, 1024], 1), random(&[3, 2100], 2));
        assert_close(&dense.forward(&input), &input.matmul(&whole.tr()), 1e-5, "forward");
        assert_close(&dense.backward(&gradient), &gradient.matmul(&whole), 1e-5, "backward");
    }
}
