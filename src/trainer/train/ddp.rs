//! What keeps the ranks of a group on the same weights.

use anyhow::Result;
use nibble::msg;
use tch::Tensor;

use super::{Setup, Training};
use crate::runtime::hardware::peak_memory_mib;
use crate::tasks::Task;

impl<T: Task> Training<'_, T> {
    /// The same path can hold other files on another machine.
    pub(super) fn check_same_inputs(&self) -> Result<()> {
        let Setup { identity, process_group, .. } = self.setup;
        let is_same = process_group
            .all_gather_values(identity.clone())?
            .iter()
            .all(|other| other == identity);
        if is_same { Ok(()) } else { Err(msg!("processes-differ").into()) }
    }

    /// Takes on all that the leader's checkpoint would hold.
    pub(super) fn broadcast_state(&mut self) -> Result<()> {
        let process_group = self.setup.process_group;
        self.state = process_group.broadcast(self.state.clone())?;
        process_group.broadcast_tensors(&Vec::from_iter(
            self.tensors().into_iter().map(|(_, tensor)| tensor),
        ))
    }

    /// Adds up the ranks' gradients and losses, and averages the statistics of those that had a batch.
    pub(super) fn all_reduce_gradients(&mut self, loss: &Tensor, had_batch: bool) -> Result<()> {
        let Setup { task, process_group, context, .. } = *self.setup;
        if process_group.is_alone() {
            return Ok(());
        }
        let reached = Vec::from_iter(
            task.parameters().iter().map(|(_, parameter)| parameter.grad().defined()),
        );
        let ranks = process_group.all_gather_values((
            reached,
            had_batch,
            peak_memory_mib(context.device),
        ))?;
        self.state.peak_memory_mib =
            ranks.iter().map(|(.., peak)| *peak).fold(self.state.peak_memory_mib, u64::max);

        let mut tensors = vec![loss.shallow_clone()];
        for (at, (_, parameter)) in task.parameters().iter().enumerate() {
            if ranks.iter().any(|(reached, ..)| reached[at]) {
                if !parameter.grad().defined() {
                    // tch cannot set a gradient.
                    (parameter.sum(None) * 0.0).backward();
                }
                tensors.push(parameter.grad());
            }
        }
        let weight = f64::from(had_batch)
            / ranks.iter().filter(|(_, had_batch, _)| *had_batch).count() as f64;
        tensors.extend(
            task.statistics()
                .iter()
                .map(|(_, tensor)| tensor.shallow_clone().g_mul_scalar_(weight)),
        );
        process_group.sum(&tensors)
    }
}
