//! The end of a run: the final evaluation, `model/` and `summary.json`.

use std::fs;

use anyhow::Result;
use nibble::io::files::ignore_missing;
use nibble::msg;
use nibble::params::Split;
use nibble::protocol::{FORMAT_VERSION, Metrics, Phase, Summary};
use nibble::util::i18n::ErrorKind;

use super::data_loader::DataLoader;
use super::record::DIVERGED_AFTER;
use super::{Setup, Trainer, sample};
use crate::layers::Pass;
use crate::runtime::distributed::ProcessGroup;
use crate::runtime::hardware::peak_memory_mib;
use crate::runtime::tensor_io::bytes_of;
use crate::tasks::Task;

impl<T: Task> Trainer<'_, T> {
    pub(super) fn finish<R>(&mut self, end: impl FnOnce(Summary) -> Result<R>) -> Result<R> {
        let Setup { process_group, reporter, .. } = *self.setup;
        let updates = process_group.broadcast(self.restore_best()?)?;
        self.broadcast_state()?;
        let state = &self.state;
        let has_failed_to_update = state.updates == 0 && self.stage.steps > 0;
        if has_failed_to_update && state.bad_streak == 0 {
            return Err(msg!("every-step-overflowed", count = state.step)
                .with_kind(ErrorKind::Failed)
                .into());
        }
        if has_failed_to_update
            || state.eval.as_ref().is_some_and(|metrics| !metrics.contains_key("loss"))
        {
            return Err(msg!("loss-diverged", count = state.bad_streak.max(1), step = state.step)
                .with_kind(ErrorKind::Failed)
                .into());
        }
        if state.updates < state.step {
            reporter.warn(msg!("steps-skipped", count = state.step - state.updates))?;
        }
        let _ema_guard = self.ema.swap_in(updates);
        let checks = process_group.is_leader() || process_group.is_sharded;
        let has_diverged = checks && updates > 0 && !self.is_result_finite()?;
        if process_group.all_gather_values(has_diverged)?.contains(&true) {
            let error = msg!("result-not-finite", step = self.run_step(state.step));
            return Err(error.with_kind(ErrorKind::Failed).into());
        }
        self.prune_checkpoints()?;
        let eval = self.evaluate_final_split()?;
        let result = end(self.summary(eval))?;
        // No rank may drop its shards while another still gathers them.
        process_group.all_gather_values(())?;
        Ok(result)
    }

    /// Whether the final weights are finite and give a finite loss. A step checks only the weights
    /// that it starts from, so no step has checked what the last update made of them.
    fn is_result_finite(&self) -> Result<bool> {
        let Setup { task, train, params, .. } = *self.setup;
        let _no_grad = tch::no_grad_guard();
        let mut weights = task.parameters().iter().chain(task.buffers());
        if !weights.all(|(_, tensor)| tensor.isfinite().all().int64_value(&[]) == 1) {
            return Ok(false);
        }
        if self.state.eval.is_some() {
            return Ok(true);
        }
        // Weights can be finite and still so large that every output overflows. Single rows may
        // have a loss that is never finite, but a run that had only such rows in its first steps
        // would have ended there.
        let limits = task.micro_batch_limits(params.batch_size());
        let process_group = &ProcessGroup::single_process();
        let mut loader =
            DataLoader::<T::MicroBatch>::new(train, params, limits, process_group.shard);
        for step in 0..self.state.step.min(DIVERGED_AFTER) {
            for micro_batch in loader.micro_batches(step)? {
                if task.loss(&micro_batch, Pass::Eval).double_value(&[]).is_finite() {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn summary(&self, eval: Option<Metrics>) -> Summary {
        let setup = self.setup;
        let state = &self.state;
        let is_text = state.totals.tokens > 0;
        let beside_weights = self.optimizer.state().into_iter().chain(self.ema.state(&self.shards));
        let beside_weights: usize = beside_weights.map(|own| bytes_of(&own.held)).sum();
        Summary {
            format_version: FORMAT_VERSION,
            steps: self.run_step(state.step),
            skipped_steps: state.step - state.updates,
            train_seconds: state.totals.seconds,
            tokens: is_text.then_some(state.totals.tokens),
            target_tokens: is_text.then_some(state.totals.targets),
            speed: state.totals.speed(),
            peak_memory_mib: state.peak_memory_mib.max(peak_memory_mib(setup.context.device)),
            device: setup.device_name.clone(),
            precision: state.precision,
            model_bytes: setup.task.model_bytes(),
            state_bytes: Some(
                self.shards.held_bytes(setup.task.model_bytes()) + beside_weights as u64,
            ),
            float_bytes: setup.task.float_bytes(),
            base_version: Some(setup.fingerprints.model.clone()),
            reader_version: Some(setup.params.data.reader_version),
            template_time: setup.reporter.folder.read_template_time(),
            best_step: state.best.as_ref().map(|best| best.step),
            eval_split: eval.is_some().then_some(setup.scored.0),
            eval_rows_hash: match setup.scored.0 {
                Split::Val => setup.fingerprints.valid_data.clone(),
                Split::Test => setup.fingerprints.test_data.clone(),
                Split::Train | Split::All => None,
            },
            eval_before: state.eval_before.clone(),
            eval,
        }
    }
}

/// Ends the process group, and writes the result and its summary on the leader. The other ranks of a
/// sharded job stay until then, since the leader gathers each tensor from them.
pub fn publish<T: Task>(setup: &Setup<T>, summary: Summary) -> Result<()> {
    let process_group = setup.process_group;
    if !process_group.is_sharded {
        process_group.shut_down()?;
    }
    if process_group.is_leader() {
        write_result(setup, &summary)?;
    }
    process_group.shut_down()
}

fn write_result<T: Task>(setup: &Setup<T>, summary: &Summary) -> Result<()> {
    let Setup { task, reporter, .. } = *setup;
    sample(setup, summary.steps)?;

    reporter.progress(Phase::Save, 0, 0)?;
    let model = reporter.folder.model();
    let draft = reporter.folder.model().with_extension("tmp");
    ignore_missing(fs::remove_dir_all(&draft))?;
    fs::create_dir(&draft)?;
    task.export(&draft, summary)?;
    for entry in fs::read_dir(&draft)? {
        fs::File::open(entry?.path())?.sync_all()?;
    }
    reporter.sync()?;
    ignore_missing(fs::remove_dir_all(&model))?;
    fs::rename(draft, model)?;
    // The summary is written last, because it marks the run as finished.
    Ok(reporter.folder.write_summary(summary)?)
}
