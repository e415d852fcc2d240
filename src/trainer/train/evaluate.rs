//! Evaluation during training, and early stopping.

use std::ops::Range;

use anyhow::Result;
use nibble::data::replies::ReplyCase;
use nibble::metrics::{over_sets, reply_metrics};
use nibble::params::Split;
use nibble::protocol::{Event, Metrics, Phase};

use super::state::BestEval;
use super::{Setup, Trainer};
use crate::layers::Pass;
use crate::tasks::{ReplyScorer, Row, Task};

/// What a run scores besides the loss of each whole split.
#[derive(Default)]
pub struct Scoring<'a> {
    /// These are the validation sets, each with its name and its rows. One set need not be listed.
    pub sets: Vec<(String, Range<usize>)>,
    pub replies: Option<&'a ReplyEvaluation<'a>>,
}

pub struct ReplyEvaluation<'a> {
    pub scorer: ReplyScorer<'a>,
    pub valid: Vec<ReplyCase>,
    /// These are the cases of the final evaluation, if that scores another split.
    pub other: Vec<ReplyCase>,
}

impl<T: Task> Trainer<'_, T> {
    /// Evaluates the validation split, if there is one, and reports its metrics.
    pub(super) fn validate(&mut self) -> Result<()> {
        let metrics = {
            let _ema_guard = self.ema.swap_in(self.state.updates);
            self.setup.task.calibrate(self.setup.reporter)?;
            self.with_replies(self.evaluate_sets()?, Split::Val)?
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
        if *split == Split::Val {
            Ok(self.state.eval.clone())
        } else {
            self.with_replies(self.evaluate(rows)?, *split)
        }
    }

    fn evaluate_sets(&self) -> Result<Option<Metrics>> {
        let Setup { valid, scoring, .. } = self.setup;
        if scoring.sets.len() < 2 {
            return self.evaluate(&Vec::from_iter(*valid));
        }
        let of_set = |(name, rows): &(String, Range<usize>)| {
            Ok((
                name.clone(),
                self.evaluate(&Vec::from_iter(&valid[rows.clone()]))?.unwrap_or_default(),
            ))
        };
        Ok(Some(over_sets(scoring.sets.iter().map(of_set).collect::<Result<_>>()?)))
    }

    /// Adds the metrics on generated replies, if the job has any, and saves those replies.
    fn with_replies(&self, mut metrics: Option<Metrics>, split: Split) -> Result<Option<Metrics>> {
        let Setup { task, params, process_group, reporter, .. } = *self.setup;
        if let Some((all, evaluation)) = metrics.as_mut().zip(self.setup.scoring.replies) {
            let decoder = task.decoder().expect("the task writes replies");
            let cases = if split == Split::Val { &evaluation.valid } else { &evaluation.other };
            let on_progress = &|done, total| reporter.progress(Phase::Sample, done, total);
            let replies = evaluation.scorer.replies(
                (decoder, Pass::Eval),
                cases,
                process_group,
                on_progress,
            )?;
            all.extend(reply_metrics(&replies, &params.evaluation.reply_metrics()));
            if process_group.is_leader() {
                reporter.folder.write_replies(split, self.run_step(self.state.step), &replies)?;
            }
        }
        Ok(metrics)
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
