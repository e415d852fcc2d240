//! Distributed data parallel (DDP) training: what keeps all ranks on the same weights.
//!
//! Each rank holds the whole model and runs its shard of a step's micro-batches. The gradients are
//! all-reduced once, after the last backward pass, and every rank then makes the same update.

use anyhow::Result;
use nibble::msg;
use serde::{Deserialize, Serialize};
use tch::Tensor;

use super::{Setup, Trainer};
use crate::runtime::hardware::peak_memory_mib;
use crate::tasks::Task;

/// What each rank tells the others before the all-reduce, so that all reduce the same tensors.
#[derive(Serialize, Deserialize)]
struct RankStatus {
    /// Whether this rank's backward passes reached each parameter.
    has_grad: Vec<bool>,
    had_micro_batch: bool,
    peak_memory_mib: u64,
    /// Whether the rank has seen a request to finish the run now.
    is_finishing: bool,
}

impl<T: Task> Trainer<'_, T> {
    /// Fails unless all ranks have the same model and data. The same path can hold other files on
    /// another machine.
    pub(super) fn check_same_inputs(&self) -> Result<()> {
        let Setup { fingerprints, process_group, .. } = self.setup;
        let is_same = process_group
            .all_gather_values(fingerprints.clone())?
            .iter()
            .all(|other| other == fingerprints);
        if is_same { Ok(()) } else { Err(msg!("processes-differ").into()) }
    }

    /// Gives every rank the leader's weights, optimizer, EMA and counters: all that a checkpoint
    /// holds.
    pub(super) fn broadcast_state(&mut self) -> Result<()> {
        let process_group = self.setup.process_group;
        self.state = process_group.broadcast(self.state.clone())?;
        process_group.broadcast_tensors(&Vec::from_iter(
            self.state_dict().into_iter().map(|(_, tensor)| tensor),
        ))
    }

    /// Sums the gradients and `loss` over the ranks, in place, and averages the buffers of the
    /// ranks that had a micro-batch.
    ///
    /// The sum needs no division by the world size, because each loss is already divided by the
    /// targets of the whole step.
    pub(super) fn all_reduce_gradients(
        &mut self,
        loss: &Tensor,
        had_micro_batch: bool,
    ) -> Result<()> {
        let Setup { task, process_group, context, reporter, .. } = *self.setup;
        self.is_finishing = reporter.folder.finish_requested();
        if process_group.is_single_process() {
            return Ok(());
        }
        let ranks = process_group.all_gather_values(RankStatus {
            has_grad: task.parameters().iter().map(|(_, tensor)| tensor.grad().defined()).collect(),
            had_micro_batch,
            peak_memory_mib: peak_memory_mib(context.device),
            is_finishing: self.is_finishing,
        })?;
        self.is_finishing = ranks.iter().any(|rank| rank.is_finishing);
        self.state.peak_memory_mib = ranks
            .iter()
            .map(|rank| rank.peak_memory_mib)
            .fold(self.state.peak_memory_mib, u64::max);

        let mut tensors = vec![loss.shallow_clone()];
        for (index, (_, parameter)) in task.parameters().iter().enumerate() {
            if ranks.iter().any(|rank| rank.has_grad[index]) {
                if !parameter.grad().defined() {
                    // tch cannot set a gradient, so a backward pass makes one of zeros.
                    (parameter.sum(None) * 0.0).backward();
                }
                tensors.push(parameter.grad());
            }
        }
        let active_ranks = ranks.iter().filter(|rank| rank.had_micro_batch).count();
        let weight = f64::from(had_micro_batch) / active_ranks as f64;
        tensors.extend(
            task.buffers().iter().map(|(_, tensor)| tensor.shallow_clone().g_mul_scalar_(weight)),
        );
        process_group.all_reduce_sum(&tensors)
    }
}
