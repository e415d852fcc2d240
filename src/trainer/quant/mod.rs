//! The forms in which a weight is kept other than as trainable floats.

mod activations;
mod bit_packing;
mod dense;
mod dynamic_map;
mod four_bit;
mod hqq;
mod int8;
mod levels;
mod product;
mod slb;
mod stored;

use std::rc::Rc;

use nibble::params::{QuantMethod, Quantization};
use tch::{Kind, Tensor};

use crate::kernels::{Kernel, Kernels, Packed};
use crate::runtime::context::Compute;
use crate::runtime::tensor_io::{Named, bytes_of};
pub use activations::ActivationQuantizer;
pub use dense::Dense;
pub use dynamic_map::DynamicMap;
pub use levels::Levels;
pub use product::{Product, sums_of};
pub use slb::{SlbParameters, SlbWeight};
pub use stored::restore;

/// An `[out, in]` matrix that is only multiplied with. No float copy of it outlives a product.
pub trait QuantizedWeight {
    fn shape(&self) -> [i64; 2];

    fn compute(&self) -> Compute;

    fn bytes(&self) -> usize;

    /// The tensors that [`restore`] reads, named from the layer's path on. `float` is the kind of the model's others.
    fn stored(&self, float: Kind) -> Named;

    /// What the fused kernels read.
    fn packed(&self) -> Packed<'_>;

    /// Their twin.
    fn dequantize_portable(&self) -> Tensor;

    fn dequantize(&self, kind: Kind) -> Tensor {
        let shape @ [rows, width] = self.shape();
        match self.compute().kernels.of(Kernel::Dequantize) {
            Kernels::Cpu(simd) => {
                let unpack = self.packed().unpacker(simd, width);
                simd.rows((rows as usize, width as usize), |row, out| unpack(row * out.len(), out))
                    .to_kind(kind)
            }
            Kernels::Cuda(cuda) => self.packed().dequantize(cuda, shape, kind),
            Kernels::Portable => self.dequantize_portable().to_kind(kind),
        }
    }

    /// The runs of its rows that libtorch multiplies by, one at a time.
    fn slices(&self) -> Vec<Tensor> {
        vec![self.dequantize(self.compute().held())]
    }

    /// What it multiplies in place of a layer's input.
    fn prepare(&self, input: &Tensor) -> Tensor {
        input.shallow_clone()
    }
}

fn shape_of(matrix: &Tensor) -> [i64; 2] {
    matrix.size2().expect("a matrix").into()
}

/// `None` if the job freezes no weight in fewer bits.
pub fn quantize(
    weight: &Tensor,
    settings: &Quantization,
    compute: Compute,
) -> Option<Rc<dyn QuantizedWeight>> {
    Some(match (settings.quant_method?, settings.quant_bits) {
        (QuantMethod::Bnb, 8) => {
            Rc::new(int8::Int8::quantize(weight, settings.llm_int8_threshold, compute))
        }
        (QuantMethod::Bnb, _) => Rc::new(four_bit::FourBit::quantize(weight, settings, compute)),
        (QuantMethod::Slb, _) => return None,
        (QuantMethod::Hqq, bits) => {
            Rc::new(hqq::Hqq::quantize(weight, bits, settings.hqq_group_size.into(), compute))
        }
    })
}
