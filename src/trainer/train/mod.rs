//! The one training loop. It knows no task, model or quantizer.

mod checkpoint;
mod ddp;
mod ema;
mod evaluate;
mod finish;
mod optimizer;
mod order;
mod scaler;
mod schedule;
mod state;
mod step;
mod trackers;

use std::time::{Duration, Instant};

use anyhow::Result;
use nibble::params::{Params, Split};
use nibble::protocol::{Event, Phase, Plan};
use nibble::util::env::env_var;

use crate::ffi;
use crate::runtime::context::Context;
use crate::runtime::distributed::ProcessGroup;
use crate::runtime::failure;
use crate::runtime::reporter::Reporter;
use crate::tasks::{MicroBatchLimits, Row, Task};
use crate::train::trackers::Trackers;
pub use checkpoint::recorded_precision;
use ema::Average;
use optimizer::Optimizer;
use order::Order;
pub use state::Identity;
use state::State;

/// With no `save_step`, the most work that a crash can cost.
const SAVE_INTERVAL: Duration = Duration::from_secs(600);

/// What a run is made of. None of it changes while it trains.
pub struct Setup<'a, T: Task> {
    pub task: &'a T,
    pub train: &'a [Row<T>],
    pub valid: &'a [Row<T>],
    /// The part that the evaluations before and after training score.
    pub scored: (Split, Vec<&'a Row<T>>),
    pub params: &'a Params,
    pub identity: Identity,
    pub context: Context,
    pub device_name: String,
    pub process_group: &'a ProcessGroup,
    pub reporter: &'a Reporter,
}

struct Training<'a, T: Task> {
    setup: &'a Setup<'a, T>,
    optimizer: Optimizer,
    average: Average,
    state: State,
    total_steps: u64,
    steps_per_epoch: u64,
    /// The step of the newest checkpoint, and when it was written or read.
    saved: (u64, Instant),
}

/// Trains from the newest checkpoint, or from the start, and writes the result.
pub fn run<T: Task>(setup: &Setup<T>) -> Result<()> {
    let Setup { task, params, train, valid, reporter, .. } = *setup;
    let mut training = Training {
        setup,
        optimizer: Optimizer::new(task.parameters(), &params.training),
        average: Average::new(task.parameters().iter().chain(task.statistics()), &params.ema),
        state: State::new(params, setup.context),
        total_steps: params.total_steps(train.len()),
        steps_per_epoch: params.steps_per_epoch(train.len()),
        saved: (0, Instant::now()),
    };
    reporter.emit(Event::Plan(Plan {
        steps: training.total_steps,
        train_rows: train.len(),
        valid_rows: valid.len(),
        trainable_parameters: task.parameters().iter().map(|(_, tensor)| tensor.numel()).sum(),
    }))?;
    training.check_same_inputs()?;
    if setup.process_group.is_leader() {
        training.resume()?;
    }
    training.broadcast_state()?;
    let trackers = Trackers::start(params, reporter);
    let mut outcome =
        failure::catching_panics(|| training.train().and_then(|()| training.finish()));
    let failed = outcome.as_ref().is_err_and(|error| !failure::is_interruption(error));
    if outcome.is_err() && !failed {
        outcome = training.save().and(outcome);
    }
    trackers.finish(failed.into(), reporter);
    outcome
}

impl<T: Task> Training<'_, T> {
    fn train(&mut self) -> Result<()> {
        let Setup { task, params, train, process_group, reporter, .. } = *self.setup;
        if self.state.step == 0 {
            self.validate()?;
            self.state.eval_before = self.score_split()?;
            self.sample()?;
        }
        // All ranks divide a step alike, into batches that the smallest device can hold.
        let limits = process_group
            .all_gather_values(task.limits(params.batch_size()))?
            .into_iter()
            .reduce(MicroBatchLimits::least);
        let order = Order::<T::Batch>::new(
            train,
            params,
            limits.expect("a group has a rank"),
            process_group.share,
        );
        std::thread::scope(|scope| {
            let mut upcoming = order.prefetched(self.state.step..self.total_steps, scope);
            loop {
                // First, because a stop may have come between a step and its evaluation.
                self.evaluate_and_save_if_due()?;
                let started = Instant::now();
                let Some(batches) =
                    upcoming.next().filter(|_| !self.is_out_of_patience() && !self.has_diverged())
                else {
                    return Ok(());
                };
                reporter.progress(Phase::Train, self.state.step, self.total_steps)?;
                let batches = batches?;
                match env_var("NIBBLE_PROFILE").filter(|_| {
                    process_group.is_leader() && self.state.step + 1 == self.total_steps
                }) {
                    Some(path) => ffi::profile(&path, self.setup.context.device, || {
                        self.step(&batches, started)
                    })?,
                    None => self.step(&batches, started)?,
                }
            }
        })
    }

    fn evaluate_and_save_if_due(&mut self) -> Result<()> {
        let logging = &self.setup.params.logging;
        if self.falls_on(logging.eval_step) && self.state.evaluated_step < self.state.step {
            self.validate()?;
        }
        let overdue = logging.save_step.is_none() && self.saved.1.elapsed() > SAVE_INTERVAL;
        let is_best = self.state.best.as_ref().is_some_and(|best| best.step == self.state.step);
        if self.falls_on(logging.save_step) || overdue || is_best || self.is_out_of_patience() {
            self.save()?;
        }
        Ok(())
    }

    /// Whether the step just taken is the last, or a multiple of the cadence, which by default is an epoch.
    fn falls_on(&self, cadence: Option<u32>) -> bool {
        let step = self.state.step;
        step > 0
            && (step == self.total_steps
                || step.is_multiple_of(cadence.map_or(self.steps_per_epoch, u64::from)))
    }

    fn sample(&self) -> Result<()> {
        let Setup { task, process_group, reporter, .. } = *self.setup;
        if process_group.is_leader()
            && let Some(sample) = task.sample(self.state.step, reporter)?
        {
            reporter.emit(Event::Sample(sample))?;
        }
        Ok(())
    }
}
