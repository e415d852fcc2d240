//! One optimizer step.

use std::time::Instant;

use anyhow::Result;
use nibble::msg;
use nibble::protocol::{Event, Step};
use nibble::util::i18n::ErrorKind;
use nibble::util::random;
use rand::RngExt;
use tch::{Kind, Tensor};

use super::optimizer::Update;
use super::state::Totals;
use super::{Setup, Training, schedule};
use crate::layers::Pass;
use crate::runtime::hardware::peak_memory_mib;
use crate::tasks::{Batch, Task};

/// This many bad steps in a row are divergence, and no longer bad luck.
const DIVERGED_AFTER: u64 = 5;

impl<T: Task> Training<'_, T> {
    /// `batches` are those of all ranks. `started` is from before the wait for them.
    pub(super) fn step(&mut self, batches: &[T::Batch], started: Instant) -> Result<()> {
        let Setup { task, params, train, process_group, reporter, context, .. } = *self.setup;
        let mut seeds = random::stream(params.job.seed.into(), "dropout", self.state.step);
        let scale = self.state.scaler.as_ref().map_or(1.0, |scaler| scaler.scale);

        // Dividing by the whole step's targets makes the result independent of how the step is split.
        let targets: u64 = batches.iter().map(Batch::targets).sum();
        let mut loss = Tensor::zeros([], (Kind::Float, context.device));
        self.optimizer.clear_gradients();
        // A step that is abandoned or skipped must leave no trace in them.
        let statistics: Vec<Tensor> =
            task.statistics().iter().map(|(_, tensor)| tensor.copy()).collect();
        let undo = || {
            task.statistics()
                .iter()
                .zip(&statistics)
                .for_each(|((_, live), old)| live.shallow_clone().copy_(old))
        };
        // Trees have none, and grow as they are scored.
        let has_gradients = !task.parameters().is_empty();
        let seeded = batches.iter().map(|batch| (batch, seeds.random()));
        for (_, (batch, seed)) in
            seeded.enumerate().filter(|(index, _)| process_group.share.takes(*index))
        {
            reporter.check_stop().inspect_err(|_| undo())?;
            let share =
                task.loss(batch, Pass::Train { seed, step: self.state.step }) / targets as f64;
            if has_gradients {
                (&share * scale).backward();
            }
            loss += share.detach();
        }
        self.all_reduce_gradients(&loss, batches.len() > process_group.share.rank)
            .inspect_err(|_| undo())?;
        let norm =
            if has_gradients { self.optimizer.gradient_norm() / scale } else { loss.zeros_like() };
        let limit = params.training.max_grad_norm;
        let figures = Tensor::stack(&[&loss, &norm], 0);
        let clipping =
            if limit > 0.0 { ((norm + 1e-6) / limit).clamp_min(1.0) } else { norm.ones_like() };
        let earlier = params.earlier_steps(train.len());
        let learning_rate = schedule::learning_rate(
            &params.training,
            earlier + self.state.updates,
            earlier + self.total_steps,
        );
        let update = Update {
            learning_rate,
            gradient_divisor: clipping * scale,
            number: self.state.updates + 1,
        };
        let is_finite = figures.isfinite().all();
        // A single process queues its update before it waits. In a group the update must wait for the all-reduce,
        // whose result is garbage if a rank dies during it.
        let is_update_queued = process_group.is_alone();
        if is_update_queued {
            self.optimizer.step_fused(&update, &is_finite);
        }

        // This is the step's one host synchronization.
        let figures =
            Vec::<f64>::try_from(process_group.download(&figures).inspect_err(|_| undo())?)?;
        let (loss, norm) = (figures[0], figures[1]);
        let sound = loss.is_finite() && norm.is_finite();
        if sound {
            if !is_update_queued {
                self.optimizer.step_fused(&update, &is_finite);
            }
            self.optimizer.step_unfused(&update);
            self.state.updates += 1;
            self.average.follow(self.state.updates - 1);
        } else {
            undo();
        }
        // A scaled gradient that overflows is the scaler at work, not divergence.
        let diverging = !loss.is_finite() || (!sound && scale <= 1.0);
        self.state.bad_streak = if diverging { self.state.bad_streak + 1 } else { 0 };
        if let Some(scaler) = &mut self.state.scaler {
            scaler.update(sound);
        }

        let tokens = batches.iter().map(Batch::tokens).sum();
        self.state.record(
            Totals { steps: 1, tokens, targets, seconds: started.elapsed().as_secs_f64() },
            loss,
        );
        self.report(learning_rate, Some(norm).filter(|norm| has_gradients && norm.is_finite()))?;
        if self.has_diverged() {
            let (count, step) = (self.state.bad_streak, self.state.step);
            // With early stopping there is a result to go back to.
            if !self.state.best.as_ref().is_some_and(|best| {
                !process_group.is_leader() || reporter.folder.checkpoint(best.step).exists()
            }) {
                return Err(msg!("loss-diverged", count = count, step = step)
                    .with_kind(ErrorKind::Failed)
                    .into());
            }
            reporter.warn(msg!("diverged-after-best", step = step))?;
        }
        if sound && self.state.step == self.saved.0 + 1 {
            self.prune_checkpoints()?;
        }
        Ok(())
    }

    pub(super) fn has_diverged(&self) -> bool {
        self.state.bad_streak >= DIVERGED_AFTER
    }

    fn report(&mut self, lr: f64, grad_norm: Option<f64>) -> Result<()> {
        let Setup { task, params, train, reporter, context, .. } = *self.setup;
        if !self.falls_on(Some(params.logging.log_step)) {
            return Ok(());
        }
        let state = &mut self.state;
        let window = std::mem::take(&mut state.window);
        Ok(reporter.emit(Event::Step(Step {
            step: state.step,
            loss: (window.scored_targets > 0)
                .then(|| window.loss_sum / window.scored_targets as f64),
            lr,
            grad_norm,
            epoch: (params.earlier_steps(train.len()) + state.step) as f64
                / self.steps_per_epoch as f64,
            speed: window.totals.speed(),
            seconds_per_step: window.totals.seconds / window.totals.steps as f64,
            peak_memory_mib: Some(peak_memory_mib(context.device)),
            loss_scale: state.scaler.as_ref().map(|scaler| scaler.scale),
            temperature: task.temperature(state.step - 1),
            skipped_steps: state.step - state.updates,
        }))?)
    }
}
