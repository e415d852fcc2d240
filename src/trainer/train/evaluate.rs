//! Evaluation during training, and early stopping.

use anyhow::Result;
use nibble::params::Split;
use nibble::protocol::{Event, Metrics};

use super::state::BestEval;
use super::{Setup, Trainer};
use crate::tasks::{Row, Task};

impl<T: Task> Trainer<'_, T> {
    /// Evaluates the validation split, if there is one, and reports its metrics.
    pub(super) fn validate(&mut self) -> Result<()> {
        let metrics = {
            let _ema_guard = self.ema.swap_in(self.state.updates);
            self.setup.task.calibrate(self.setup.reporter)?;
            self.evaluate(&self.setup.valid.iter().collect::<Vec<_>>())?
        };
        if let Some(metrics) = metrics.clone() {
            self.setup
                .reporter
                .emit(Event::Eval { step: self.run_step(self.state.step), metrics })?;
        }
        self.state.evaluated_step = self.state.step;
        self.state.eval = metrics;
        // Evaluating the same EMA twice says nothing about whether training still helps.
        let earlier = std::mem::replace(&mut self.state.evaluated_updates, self.state.updates);
        let has_changed =
            self.state.step > 0 && !self.ema.is_unchanged(earlier, self.state.updates);
        if has_changed && self.setup.params.training.early_stopping_patience.is_some() {
            self.update_best();
        }
        Ok(())
    }

    fn update_best(&mut self) {
        let state = &mut self.state;
        let loss = |metrics: &Metrics| metrics.get("loss").copied().unwrap_or(f64::INFINITY);
        let to_beat = state.best.as_ref().map_or(f64::INFINITY, |best| loss(&best.metrics));
        // The best step needs a checkpoint, and none is written during a streak of bad steps.
        match state.eval.clone().filter(|metrics| loss(metrics) < to_beat && state.bad_streak == 0)
        {
            Some(metrics) => {
                state.best = Some(BestEval { step: state.step, metrics });
                state.evaluations_since_best = 0;
            }
            // While SLB's weights are soft, the hard network's score says little of where it will
            // end.
            None => {
                state.evaluations_since_best +=
                    u32::from(self.setup.task.temperature(state.step - 1).is_none())
            }
        }
    }

    pub(super) fn should_stop_early(&self) -> bool {
        self.setup
            .params
            .training
            .early_stopping_patience
            .is_some_and(|patience| self.state.evaluations_since_best >= patience)
    }

    /// Returns the metrics of the split that the `split` parameter names. If that is the validation
    /// split, the latest validation serves.
    pub(super) fn evaluate_final_split(&self) -> Result<Option<Metrics>> {
        let (split, rows) = &self.setup.scored;
        if *split == Split::Val { Ok(self.state.eval.clone()) } else { self.evaluate(rows) }
    }

    fn evaluate(&self, rows: &[&Row<T>]) -> Result<Option<Metrics>> {
        let Setup { task, process_group, reporter, .. } = *self.setup;
        // Devices differ in their rounding, and all ranks must agree on when to stop early, so all
        // take the leader's metrics.
        (!rows.is_empty())
            .then(|| process_group.broadcast(task.evaluate(rows, process_group, reporter)?))
            .transpose()
    }
}
