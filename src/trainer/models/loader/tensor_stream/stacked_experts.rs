//! Streams routed experts one matrix at a time, whether or not their checkpoint stacks them, and
//! stacks them again for the tools that need that.

use std::collections::HashSet;

use anyhow::Result;
use nibble::model::layer_spec::ExpertMatrix;
use tch::{Kind, Tensor};

use super::{Matrix, TensorEntry, TensorStream};
use crate::layers::{ExpertAdapter, Weight, split_stack};
use crate::models::loader::Loader;
use crate::models::loader::experts::MXFP4_PARTS;
use crate::runtime::tensor_io::NamedTensors;

/// Replaces each stack among the listed names, shapes and dtypes by its experts' matrices.
pub(super) fn list_separately(listed: &mut Vec<(String, Vec<i64>, Kind)>, matrices: &[Matrix]) {
    let stack_of = |matrix: &Matrix| {
        let own = matrix.expert?;
        Some(format!("{}.{}", own.layer(&matrix.path), own.stacks.name(own.stack())))
    };
    let stacks: HashSet<String> = matrices.iter().filter_map(stack_of).collect();
    let mut found = HashSet::new();
    listed.retain(|(name, ..)| {
        let stack = MXFP4_PARTS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name);
        found.extend(stacks.get(stack));
        !stacks.contains(stack)
    });
    let is_stacked =
        |matrix: &&Matrix| stack_of(matrix).is_some_and(|stack| found.contains(&stack));
    listed.extend(matrices.iter().filter(is_stacked).map(|matrix| {
        (format!("{}.weight", matrix.path), vec![matrix.outputs, matrix.inputs], Kind::Float)
    }));
}

impl TensorStream<'_> {
    /// Returns an expert's `weight` with its adapter merged in. `layer` is its layer's path.
    pub(super) fn merged_expert(
        &self,
        own: ExpertMatrix,
        layer: &str,
        weight: Weight,
    ) -> Result<Tensor> {
        let mut cached = self.expert_adapters.borrow_mut();
        let (_, adapters) = match cached.take().filter(|(path, _)| path == layer) {
            Some(same) => cached.insert(same),
            None => {
                let adapters = Loader::root(&self.loading).at(layer).expert_adapters(own.stacks)?;
                self.loading.parameters.take();
                cached.insert((layer.to_owned(), adapters))
            }
        };
        let stack = own.stack();
        // The same weight stands in for its neighbour in the stack, whose layer is not used.
        let weights = stack.matrices().map(|_| weight.share()).collect();
        let compute = Loader::root(&self.loading).precision().dense;
        let adapter = adapters[stack as usize].as_ref();
        let linears =
            ExpertAdapter::linears(adapter, (own.stacks, stack, own.expert), weights, compute);
        Ok(linears[own.matrix - stack.matrices().start].merged())
    }

    /// Returns the float tensors that store a merged expert's matrix. Where experts are stacked, the
    /// first matrix of a stack gives all of it, and the others give nothing.
    pub(super) fn stored_expert(
        &self,
        entry: &TensorEntry,
        own: ExpertMatrix,
        layer: &str,
    ) -> Result<NamedTensors> {
        let (stacks, stack) = (own.stacks, own.stack());
        let loader = Loader::root(&self.loading).at(layer);
        let usual = stacks.is_stacked.then_some(stacks.inputs_first);
        let Some(inputs_first) = loader.is_inputs_first(stacks)?.or(usual) else {
            return self.stored_float(entry);
        };
        if (own.expert, own.matrix) != (0, stack.matrices().start) {
            return Ok(Vec::new());
        }
        let [outputs, inputs] = stacks.shape(stack);
        let all =
            Tensor::empty([stacks.count as i64, outputs, inputs], (self.float, tch::Device::Cpu));
        for expert in 0..stacks.count {
            let weights = loader.expert_weights(stacks, expert, stack.matrices())?;
            let places = split_stack(&all.get(expert as i64), 0, stacks, stack);
            for ((matrix, weight), mut place) in stack.matrices().zip(weights).zip(places) {
                place.copy_(&self.merged_expert(
                    ExpertMatrix { stacks, expert, matrix },
                    layer,
                    weight,
                )?);
            }
        }
        Ok(vec![(
            format!("{layer}.{}", stacks.name(stack)),
            if inputs_first { all.mt() } else { all },
        )])
    }
}
