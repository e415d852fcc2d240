//! The end of a run: the final evaluation, `model/` and `summary.json`.

use std::fs;

use anyhow::Result;
use nibble::io::files::ignore_missing;
use nibble::msg;
use nibble::protocol::{FORMAT_VERSION, Metrics, Phase, Summary};
use nibble::util::i18n::ErrorKind;

use super::{Setup, Trainer, sample};
use crate::runtime::hardware::peak_memory_mib;
use crate::tasks::Task;

impl<T: Task> Trainer<'_, T> {
    pub(super) fn finish<R>(&mut self, end: impl FnOnce(Summary) -> Result<R>) -> Result<R> {
        let Setup { process_group, reporter, .. } = *self.setup;
        let updates = if process_group.is_leader() { self.restore_best()? } else { 0 };
        let updates = process_group.broadcast(updates)?;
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
        self.prune_checkpoints()?;
        let _ema_guard = self.ema.swap_in(updates);
        let eval = self.evaluate_final_split()?;
        end(self.summary(eval))
    }

    fn summary(&self, eval: Option<Metrics>) -> Summary {
        let setup = self.setup;
        let state = &self.state;
        let is_text = state.totals.tokens > 0;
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
            float_bytes: setup.task.float_bytes(),
            base_version: Some(setup.fingerprints.model.clone()),
            best_step: state.best.as_ref().map(|best| best.step),
            eval_split: eval.is_some().then_some(setup.scored.0),
            eval_before: state.eval_before.clone(),
            eval,
        }
    }
}

/// Ends the process group, and writes the result and its summary on the leader.
pub fn publish<T: Task>(setup: &Setup<T>, summary: Summary) -> Result<()> {
    let Setup { task, process_group, reporter, .. } = *setup;
    process_group.shut_down()?;
    if !process_group.is_leader() {
        return Ok(());
    }
    sample(setup, summary.steps)?;

    reporter.progress(Phase::Save, 0, 0)?;
    let model = reporter.folder.model();
    let draft = reporter.folder.model().with_extension("tmp");
    ignore_missing(fs::remove_dir_all(&draft))?;
    fs::create_dir(&draft)?;
    task.export(&draft, &summary)?;
    for entry in fs::read_dir(&draft)? {
        fs::File::open(entry?.path())?.sync_all()?;
    }
    ignore_missing(fs::remove_dir_all(&model))?;
    fs::rename(draft, model)?;
    // The summary is written last, because it marks the run as finished.
    Ok(reporter.folder.write_summary(&summary)?)
}
