//! A weight as one forward pass multiplies by it, whether it is frozen or something in it trains.

use std::rc::Rc;

use tch::{Kind, Tensor};

use super::product::weight_gradient;
use super::{Product, QuantizedWeight, Sums};
use crate::ffi::{detached, with_backward};

pub struct Operand {
    pub matrix: Rc<dyn QuantizedWeight>,
    /// The matrix is a function of these tensors. There are none if it is frozen.
    pub sources: Vec<Tensor>,
    /// This turns the matrix's gradient, in f32, into one for each source.
    pub chain_rule: Box<dyn Fn(Tensor) -> Vec<Tensor>>,
}

impl Operand {
    pub fn frozen(matrix: Rc<dyn QuantizedWeight>) -> Operand {
        Operand { matrix, sources: Vec::new(), chain_rule: Box::new(|_| Vec::new()) }
    }

    /// Returns the gradient of each source, given that of the product and a way to get its input.
    pub fn source_gradients<'a>(
        &self,
        gradient: &Tensor,
        input: impl FnOnce() -> &'a Tensor,
    ) -> Vec<Tensor> {
        if self.sources.is_empty() {
            return Vec::new();
        }
        (self.chain_rule)(weight_gradient(gradient, input(), self.matrix.compute(), Kind::Float))
    }

    /// Returns `input · Wᵀ` in the dtype `kind`. Unlike plain autograd, it keeps no float copy of the
    /// matrix until the backward pass.
    pub fn multiply(self, input: &Tensor, kind: Kind, is_decoding: bool) -> Tensor {
        let product =
            Product::new(&self.matrix.prepare(input, is_decoding), vec![&*self.matrix], true);
        let output = Sums { is_decoding, ..Sums::new(kind) }.of(&[vec![product]]);
        let sources = Vec::from_iter(self.sources.iter().map(Tensor::shallow_clone));
        let kept = (!sources.is_empty()).then(|| detached(input));
        let input_kind = input.requires_grad().then(|| input.kind());
        let backward = move |gradient: Tensor| {
            let of_input =
                input_kind.map(|kind| Product::backward(&gradient, &*self.matrix).take(kind));
            let of_sources =
                self.source_gradients(&gradient, || kept.as_ref().expect("it was kept"));
            [of_input.unwrap_or_default()].into_iter().chain(of_sources).collect()
        };
        with_backward(&Vec::from_iter([input].into_iter().chain(&sources)), || output, backward)
    }
}
