//! The forms in which a weight that does not train is kept.

mod dense;
mod dynamic_map;
mod four_bit;

use std::rc::Rc;

use nibble::params::{QuantMethod, Quantization};
use tch::Tensor;

use crate::context::{Compute, Context};
pub use dense::Dense;

/// An `[out, in]` matrix that is only multiplied with. No float copy of it outlives a product.
pub trait Frozen {
    fn dequantize(&self) -> Tensor;

    fn compute(&self) -> Compute;

    fn bytes(&self) -> usize;

    /// `input · Wᵀ`
    fn forward(&self, input: &Tensor) -> Tensor {
        self.compute().matmul(input, &self.dequantize().tr())
    }

    /// `gradient · W`
    fn backward(&self, gradient: &Tensor) -> Tensor {
        self.compute().matmul(gradient, &self.dequantize())
    }
}

pub fn bytes_of(tensor: &Tensor) -> usize {
    tensor.numel() * tensor.kind().elt_size_in_bytes()
}

/// `None` if the job quantizes nothing.
pub fn quantize(weight: &Tensor, settings: &Quantization, context: Context) -> Option<Rc<dyn Frozen>> {
    Some(match settings.quant_method? {
        QuantMethod::Bnb => Rc::new(four_bit::FourBit::quantize(weight, settings, context)),
    })
}
