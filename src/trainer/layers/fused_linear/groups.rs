//! Decides which of a fused layer's matrices are multiplied as one.
//!
//! On a GPU, where each product is a launch, they all are. Their adapters then act as a single one,
//! whose `down` is theirs stacked and whose `up` has theirs on its diagonal. The CPU's kernel takes
//! several products in one call anyway, and is spared the zeros.

use std::ops::Range;
use std::rc::Rc;

use tch::{Kind, Tensor};

use super::FusedLinear;
use crate::kernels::cuda::MAX_MATRICES;
use crate::kernels::{Cuda, Packed};
use crate::layers::{Linear, Lora, Pass};
use crate::quant::{Dense, Operand, QuantizedWeight, can_stack};

/// The two matrices of a LoRA adapter.
pub struct Factors {
    pub down: Dense,
    pub up: Dense,
}

/// Layers that are multiplied as one.
pub struct Group {
    layers: Range<usize>,
    /// This is the group's first column in the fused layer's result.
    pub first_output: i64,
    /// The adapter comes with the first of its columns among those of all adapters' ranks.
    pub adapter: Option<(Rc<Factors>, i64)>,
    /// These are the kernels that joined the layers, if the group has all of them.
    pub joined_by: Option<Cuda>,
}

impl Group {
    pub fn bases<'a>(&self, operands: &'a [Operand]) -> Vec<&'a dyn QuantizedWeight> {
        operands[self.layers.clone()].iter().map(|operand| &*operand.matrix).collect()
    }
}

/// Copies float matrices in one launch, and converts them to the dtype of their targets.
fn copy(cuda: Cuda, sources: &[Tensor], targets: &[Tensor]) {
    let sources = sources
        .iter()
        .map(|own| Packed::Floats(own).on_cuda(own.size2().expect("a matrix").into()));
    cuda.dequantize(&Vec::from_iter(sources.zip(targets)));
}

impl FusedLinear {
    pub(super) fn groups(&self, operands: &[Operand], pass: Pass) -> Vec<Group> {
        let mut all =
            Group { layers: 0..operands.len(), first_output: 0, adapter: None, joined_by: None };
        // Under dropout, each adapter reads another input.
        if 2 * operands.len() <= MAX_MATRICES && !self.adapters().any(|lora| lora.drops(pass)) {
            all.joined_by = can_stack(&all.bases(operands));
        }
        if let Some(cuda) = all.joined_by {
            let is_adapted = pass.uses_adapters() && self.adapters().next().is_some();
            all.adapter = is_adapted.then(|| (self.joined(cuda, operands), 0));
            return vec![all];
        }
        let (mut first_output, mut first_rank) = (0, 0);
        let group = |(index, (layer, operand)): (usize, (&Linear, &Operand))| {
            let adapter = layer.lora.as_ref().filter(|_| pass.uses_adapters()).map(|lora| {
                let [down, up] = [&lora.down, &lora.up]
                    .map(|own| Dense { weight: own.contiguous(), compute: self.0.compute });
                let first = first_rank;
                first_rank += down.shape()[0];
                (Rc::new(Factors { down, up }), first)
            });
            let group = Group { layers: index..index + 1, first_output, adapter, joined_by: None };
            first_output += operand.matrix.shape()[0];
            group
        };
        self.layers().iter().zip(operands).enumerate().map(group).collect()
    }

    /// Returns each adapter's part of the joined `down` and of the joined `up`.
    fn parts(&self, operands: &[Operand], [down, up]: [&Tensor; 2]) -> Vec<Tensor> {
        let by_layer = up
            .split_with_sizes(Vec::from_iter(operands.iter().map(|own| own.matrix.shape()[0])), 0);
        let adapted = self.layers().iter().zip(by_layer).filter(|(layer, _)| layer.lora.is_some());
        let rank = down.size()[0] / self.adapters().count() as i64;
        let parts = (0..).zip(adapted).map(|(at, (_, rows))| {
            [down.narrow(0, at * rank, rank), rows.narrow(1, at * rank, rank)]
        });
        parts.flatten().collect()
    }

    fn factors(&self) -> impl Iterator<Item = &Tensor> {
        self.adapters().flat_map(|Lora { down, up, .. }| [down, up])
    }

    fn joined(&self, cuda: Cuda, operands: &[Operand]) -> Rc<Factors> {
        let compute = self.0.compute;
        self.0.joined.get(self.factors(), |old| {
            let sources = Vec::from_iter(self.factors().map(Tensor::contiguous));
            let [down, up] = match old {
                Some(Factors { down, up }) => [down, up].map(|own| own.weight.shallow_clone()),
                None => {
                    let ranks = self.adapters().map(|lora| lora.down.size()[0]).sum();
                    let outputs = operands.iter().map(|own| own.matrix.shape()[0]).sum();
                    [[ranks, sources[0].size()[1]], [outputs, ranks]].map(|shape| {
                        Tensor::zeros(shape, (compute.storage_kind(), sources[0].device()))
                    })
                }
            };
            copy(cuda, &sources, &self.parts(operands, [&down, &up]));
            Factors { down: Dense { weight: down, compute }, up: Dense { weight: up, compute } }
        })
    }

    /// Returns the f32 gradients of each adapter's `down` and `up`, given those of the joined two.
    pub(super) fn split_gradients(
        &self,
        cuda: Cuda,
        operands: &[Operand],
        joined: [&Tensor; 2],
    ) -> Vec<Tensor> {
        let parts = self.parts(operands, joined);
        let gradients = Vec::from_iter(
            parts.iter().map(|own| Tensor::empty(own.size(), (Kind::Float, own.device()))),
        );
        copy(cuda, &parts, &gradients);
        gradients
    }
}
