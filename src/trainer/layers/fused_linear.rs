//! Runs linear layers that read one input, such as the query, key and value projections, as one
//! product with one backward pass for their bases and LoRA adapters.

use std::rc::Rc;

use tch::{Kind, Tensor};

use super::{Linear, Lora, Pass, Weight};
use crate::ffi::{unrecorded, with_backward};
use crate::quant::{Dense, Product, QuantizedWeight, sums_of};
use crate::runtime::context::Compute;

/// A layer's `[tokens, in]` input, and a way to get it again for its adapter's gradient.
pub struct Input {
    value: Tensor,
    recompute: Box<dyn FnOnce() -> Tensor>,
}

impl Input {
    pub fn kept(value: Tensor) -> Input {
        let kept = value.detach();
        Input { value, recompute: Box::new(|| kept) }
    }

    /// Recomputes the input in the backward pass, so that it takes no memory in between. This suits
    /// a cheap step that keeps its `source` anyway.
    pub fn derived(source: &Tensor, step: impl Fn(&Tensor) -> Tensor + 'static) -> Input {
        let kept = source.detach();
        Input::recomputed(step(source), move || step(&kept))
    }

    pub fn recomputed(value: Tensor, recompute: impl FnOnce() -> Tensor + 'static) -> Input {
        Input { value, recompute: Box::new(recompute) }
    }

    pub fn into_value(self) -> Tensor {
        self.value
    }
}

#[derive(Clone)]
pub struct FusedLinear {
    layers: Rc<[Linear]>,
    /// This is the adapters' precision, and the dtype of the result.
    compute: Compute,
}

/// Returns the layer's base if it can be fused, which it can if nothing trains in it but a plain
/// LoRA adapter.
fn fusable_base(layer: &Linear, pass: Pass) -> Option<&dyn QuantizedWeight> {
    let Weight::Frozen(base) = &layer.weight else { return None };
    let is_plain = layer
        .lora
        .iter()
        .all(|lora| lora.magnitude.is_none() && !lora.drops(pass) && pass != Pass::Base);
    (is_plain && !layer.bias.iter().any(Tensor::requires_grad)).then_some(&**base)
}

impl FusedLinear {
    pub fn new(layers: impl Into<Rc<[Linear]>>, compute: Compute) -> FusedLinear {
        FusedLinear { layers: layers.into(), compute }
    }

    pub fn layers(&self) -> &[Linear] {
        &self.layers
    }

    /// Returns the layers' outputs, concatenated along the columns.
    pub fn forward(&self, Input { value, recompute }: Input, pass: Pass) -> Tensor {
        if self.layers.iter().any(|layer| fusable_base(layer, pass).is_none()) {
            let outputs = self
                .layers
                .iter()
                .map(|layer| layer.forward(&value, pass).to_kind(self.compute.storage_kind()));
            return match &Vec::from_iter(outputs)[..] {
                [only] => only.shallow_clone(),
                outputs => Tensor::cat(outputs, 1),
            };
        }
        let reduced = unrecorded(|| self.reduce(&value));
        let output = unrecorded(|| self.outputs(&value, &reduced));
        let inputs =
            [&value].into_iter().chain(self.adapters().flat_map(|lora| [&lora.down, &lora.up]));
        let this = self.clone();
        let kind = value.kind();
        let wants_gradient = value.requires_grad();
        let backward = move |gradient: Tensor| {
            this.gradients(&gradient, &reduced, recompute, wants_gradient.then_some(kind))
        };
        with_backward(&Vec::from_iter(inputs), || output, backward)
    }

    fn adapters(&self) -> impl Iterator<Item = &Lora> {
        self.layers.iter().flat_map(|layer| &layer.lora)
    }

    fn bases(&self) -> impl Iterator<Item = &dyn QuantizedWeight> {
        self.layers.iter().flat_map(|layer| fusable_base(layer, Pass::Eval))
    }

    fn dense(&self, weight: &Tensor) -> Dense {
        Dense { weight: weight.detach().contiguous(), compute: self.compute }
    }

    /// Returns all adapters' scaled `down` matrices, stacked as `[adapters · rank, in]`.
    fn downs(&self) -> Option<Tensor> {
        let scale = self.adapters().next()?.scale;
        Some(
            Tensor::cat(&Vec::from_iter(self.adapters().map(|lora| lora.down.detach())), 0) * scale,
        )
    }

    /// Returns `scale · input · downᵀ` for each adapter, `[tokens, rank]`.
    fn reduce(&self, input: &Tensor) -> Vec<Tensor> {
        let count = self.adapters().count() as i64;
        let reduce = |downs| {
            Product::forward(input, &self.dense(&downs))
                .take(self.compute.storage_kind())
                .chunk(count, 1)
        };
        self.downs().map(reduce).unwrap_or_default()
    }

    fn outputs(&self, input: &Tensor, reduced: &[Tensor]) -> Tensor {
        let ups = Vec::from_iter(self.adapters().map(|lora| self.dense(&lora.up)));
        let mut updates =
            reduced.iter().zip(&ups).map(|(reduced, up)| Product::forward(reduced, up));
        let sums = self.layers.iter().zip(self.bases()).map(|(layer, base)| {
            let update = layer.lora.as_ref().and_then(|_| updates.next());
            [Product::forward(input, base)].into_iter().chain(update).collect()
        });
        let output = sums_of(&Vec::from_iter(sums), self.compute.storage_kind());
        for (layer, mut part) in self.layers.iter().zip(self.parts(&output)) {
            layer.bias.iter().for_each(|bias| part += bias);
        }
        output
    }

    /// Splits a `[tokens, all outputs]` tensor into each layer's columns.
    fn parts(&self, all: &Tensor) -> Vec<Tensor> {
        all.split_with_sizes(Vec::from_iter(self.bases().map(|base| base.shape()[0])), 1)
    }

    /// Returns the gradient of the input, if its dtype is given, and then those of each adapter's
    /// `down` and `up`.
    fn gradients(
        &self,
        gradient: &Tensor,
        reduced: &[Tensor],
        input: impl FnOnce() -> Tensor,
        input_kind: Option<Kind>,
    ) -> Vec<Tensor> {
        let compute = self.compute;
        let parts = self.parts(&gradient.contiguous());
        let adapted = || {
            self.layers
                .iter()
                .zip(&parts)
                .filter_map(|(layer, part)| Some((layer.lora.as_ref()?, part)))
        };
        let ups = Vec::from_iter(self.adapters().map(|lora| self.dense(&lora.up)));
        let reduced_terms = Vec::from_iter(
            adapted().zip(&ups).map(|((_, part), up)| vec![Product::backward(part, up)]),
        );
        let through_adapters = self
            .downs()
            .map(|downs| (sums_of(&reduced_terms, compute.storage_kind()), self.dense(&downs)));

        let through_bases =
            parts.iter().zip(self.bases()).map(|(part, base)| Product::backward(part, base));
        let all = through_bases.chain(
            through_adapters
                .iter()
                .map(|(reduced_gradient, downs)| Product::backward(reduced_gradient, downs)),
        );
        let mut gradients =
            vec![input_kind.map_or_else(Tensor::new, |kind| sums_of(&[all.collect()], kind))];
        if let Some((reduced_gradient, _)) = &through_adapters {
            let down_gradients =
                Product::backward(&reduced_gradient.tr(), &self.dense(&input())).take(Kind::Float);
            let down_gradients = down_gradients.chunk(reduced.len() as i64, 0);
            for (((lora, part), reduced), down_gradient) in
                adapted().zip(reduced).zip(down_gradients)
            {
                gradients.extend([down_gradient * lora.scale, compute.matmul(&part.tr(), reduced)]);
            }
        }
        gradients
    }
}
