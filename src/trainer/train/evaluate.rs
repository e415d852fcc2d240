//! Scoring rows without training on them, and noticing when that stops improving.

use anyhow::Result;
use nibble::protocol::{Event, Metrics};

use super::state::Best;
use super::{Setup, Training};
use crate::tasks::{Row, Task};

impl<T: Task> Training<'_, T> {
    /// Scores the validation rows, if there are any, and reports it.
    pub(super) fn validate(&mut self) -> Result<()> {
        let metrics = {
            let _averaged = self.average.swap_in(self.state.updates);
            self.setup.task.calibrate(self.setup.reporter)?;
            self.evaluate(&self.setup.valid.iter().collect::<Vec<_>>())?
        };
        if let Some(metrics) = metrics.clone() {
            self.setup.reporter.emit(Event::Eval { step: self.state.step, metrics })?;
        }
        (self.state.evaluated_step, self.state.eval) = (self.state.step, metrics);
        // Scoring the same average twice says nothing of whether training still helps.
        let earlier = std::mem::replace(&mut self.state.evaluated_updates, self.state.updates);
        let is_news = self.state.step > 0 && !self.average.stood_still(earlier, self.state.updates);
        if is_news && self.setup.params.training.early_stopping_patience.is_some() {
            self.note_best();
        }
        Ok(())
    }

    fn note_best(&mut self) {
        let state = &mut self.state;
        let loss = |metrics: &Metrics| metrics.get("loss").copied().unwrap_or(f64::INFINITY);
        let to_beat = state.best.as_ref().map_or(f64::INFINITY, |best| loss(&best.metrics));
        // The best needs a checkpoint, and none is written during a run of bad steps.
        match state.eval.clone().filter(|metrics| loss(metrics) < to_beat && state.bad_streak == 0)
        {
            Some(metrics) => {
                (state.best, state.evaluations_since_best) =
                    (Some(Best { step: state.step, metrics }), 0)
            }
            // While SLB's weights are soft, the hard network's score says little of where it will end.
            None => {
                state.evaluations_since_best +=
                    u32::from(self.setup.task.temperature(state.step - 1).is_none())
            }
        }
    }

    pub(super) fn is_out_of_patience(&self) -> bool {
        self.setup
            .params
            .training
            .early_stopping_patience
            .is_some_and(|patience| self.state.evaluations_since_best >= patience)
    }

    /// The metrics of the part that `split` names. The latest validation serves if that is the same.
    pub(super) fn score_split(&self) -> Result<Option<Metrics>> {
        match &self.setup.scored {
            (nibble::params::Split::Val, _) => Ok(self.state.eval.clone()),
            (_, rows) => self.evaluate(rows),
        }
    }

    fn evaluate(&self, rows: &[&Row<T>]) -> Result<Option<Metrics>> {
        let Setup { task, process_group, reporter, .. } = *self.setup;
        // Processors differ in their rounding, and all ranks must agree on when to stop early.
        (!rows.is_empty())
            .then(|| process_group.broadcast(task.evaluate(rows, process_group, reporter)?))
            .transpose()
    }
}
