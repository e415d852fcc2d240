//! Scoring rows without training on them.

use anyhow::Result;
use nibble::run::{Event, Metrics, Phase};
use tch::{Kind, Tensor};

use super::{Setup, Training};
use crate::layers::Pass;
use crate::tasks::{Batch, Row, Task};

impl<T: Task> Training<'_, T> {
    /// Scores the validation rows, if there are any, and reports it.
    pub(super) fn validate(&mut self) -> Result<Option<Metrics>> {
        let metrics = self.evaluate(self.setup.valid)?;
        if let Some(metrics) = metrics.clone() {
            self.setup.reporter.emit(Event::Eval { step: self.state.step, metrics })?;
        }
        self.state.evaluated_step = self.state.step;
        Ok(metrics)
    }

    fn evaluate(&self, rows: &[Row<T>]) -> Result<Option<Metrics>> {
        let Setup { task, params, reporter, context, .. } = *self.setup;
        if rows.is_empty() {
            return Ok(None);
        }
        let _no_grad = tch::no_grad_guard();
        let limits = self.limits(params.evaluation.valid_batch_size.unwrap_or(params.training.train_batch_size));
        let mut sums = Tensor::zeros([2], (Kind::Double, context.device));
        let mut targets = 0;
        for (index, group) in rows.chunks(limits.rows).enumerate() {
            for batch in T::Batch::collate(&group.iter().collect::<Vec<_>>(), limits) {
                reporter.progress(Phase::Evaluate, (index * limits.rows) as u64, rows.len() as u64)?;
                let score = task.score(&batch, Pass::Eval);
                sums += Tensor::stack(&[score.loss, score.correct], 0);
                targets += batch.targets();
            }
        }
        let means = Vec::<f64>::try_from(sums / targets as f64)?;
        let figures = [("loss", means[0]), ("accuracy", means[1]), ("targets", targets as f64)];
        let finite = figures.into_iter().filter(|(_, value)| value.is_finite());
        Ok(Some(finite.map(|(name, value)| (name.to_owned(), value)).collect()))
    }
}
