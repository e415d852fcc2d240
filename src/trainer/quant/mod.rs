//! The forms in which a weight is kept other than as trainable floats.

mod activations;
mod bit_packing;
mod dense;
mod dynamic_map;
mod four_bit;
mod hqq;
mod int8;
mod levels;
mod searched;
mod stored;

use std::rc::Rc;

use nibble::params::{QuantMethod, Quantization};
use tch::Tensor;

use crate::context::Compute;
use crate::kernels::Kernels;
pub use activations::ActivationQuantizer;
pub use dense::Dense;
pub use dynamic_map::DynamicMap;
pub use levels::Levels;
pub use searched::{Search, Searched};
pub use stored::restore;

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

/// `None` if the job freezes no weight in fewer bits.
pub fn quantize(
    weight: &Tensor,
    settings: &Quantization,
    compute: Compute,
    kernels: Kernels,
) -> Option<Rc<dyn Frozen>> {
    Some(match (settings.quant_method?, settings.quant_bits) {
        (QuantMethod::Bnb, 8) => Rc::new(int8::Int8::quantize(weight, settings.llm_int8_threshold, compute)),
        (QuantMethod::Bnb, _) => Rc::new(four_bit::FourBit::quantize(weight, settings, compute, kernels)),
        (QuantMethod::Slb, _) => return None,
        (QuantMethod::Hqq, bits) => Rc::new(hqq::Hqq::quantize(weight, bits, settings.hqq_group_size.into(), compute)),
    })
}
