//! Lists a run's checkpoints with their metrics, chooses among them, and keeps them from being pruned.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Event, EventReader, Metrics, Plan, RunFolder};
use crate::io::files::{ignore_missing, unwritable};
use crate::msg;
use crate::params::Params;
use crate::util::i18n::{Message, excerpt, list};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum CheckpointChoice {
    Step(u64),
    Best,
    Newest,
}

impl FromStr for CheckpointChoice {
    type Err = Message;

    fn from_str(typed: &str) -> Result<CheckpointChoice, Message> {
        match typed.trim() {
            "best" => Ok(CheckpointChoice::Best),
            "last" => Ok(CheckpointChoice::Newest),
            step => step
                .parse()
                .map(CheckpointChoice::Step)
                .map_err(|_| msg!("checkpoint-not-a-step", value = excerpt(typed))),
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Checkpoint {
    pub step: u64,
    pub bytes: u64,
    /// These are the validation's metrics, if there was one at this step.
    pub metrics: Option<Metrics>,
    /// The best has the highest first of `eval_metrics`, and otherwise the lowest loss.
    pub best: bool,
    /// `save_total_limit` removes no checkpoint that is kept.
    pub keep: bool,
}

/// Marks the best of the checkpoints. The loss decides between equal scores, and then the later step.
fn mark_best(checkpoints: &mut [Checkpoint], params: &Params) {
    let metric = params.evaluation.reply_metrics().first().map(ToString::to_string);
    let rank = |own: &Checkpoint| {
        let metrics = own.metrics.as_ref()?;
        let score = metric.as_ref().and_then(|name| metrics.get(name)).copied();
        Some((score.unwrap_or_default(), -metrics.get("loss")?))
    };
    let ranked = checkpoints.iter_mut().filter_map(|own| Some((rank(own)?, own)));
    if let Some((_, best)) =
        ranked.max_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)))
    {
        best.best = true;
    }
}

impl RunFolder {
    /// Returns the folder in which a checkpoint becomes a finished run of its own, once it is used as a
    /// model.
    pub fn snapshot(&self, step: u64) -> RunFolder {
        RunFolder::new(self.checkpoint(step).with_extension(""))
    }

    fn keep_mark(&self, step: u64) -> PathBuf {
        self.checkpoint(step).with_extension("keep")
    }

    pub fn is_kept(&self, step: u64) -> bool {
        self.keep_mark(step).exists()
    }

    pub fn set_kept(&self, step: u64, is_kept: bool) -> io::Result<()> {
        let mark = self.keep_mark(step);
        if is_kept { File::create(mark).map(drop) } else { ignore_missing(fs::remove_file(mark)) }
    }

    /// Lists the checkpoints, oldest first. `metrics_at` gives the validation of a step, if it had one.
    pub fn list_checkpoints(
        &self,
        params: &Params,
        plan: Option<&Plan>,
        metrics_at: impl Fn(u64) -> Option<Metrics>,
    ) -> Vec<Checkpoint> {
        // Until the last stage of `qat` or `slb`, the metrics are those of the float model.
        let staged = plan.filter(|_| params.trains_shipped_weights());
        let float_steps = staged.map_or(0, |plan| params.tuning_steps(plan.train_rows));
        let mut checkpoints =
            Vec::from_iter(self.checkpoint_steps().into_iter().rev().map(|step| Checkpoint {
                step,
                bytes: self.checkpoint(step).metadata().map_or(0, |file| file.len()),
                metrics: metrics_at(step).filter(|_| step > float_steps),
                best: false,
                keep: self.is_kept(step),
            }));
        mark_best(&mut checkpoints, params);
        checkpoints
    }

    /// Returns the run's first plan, and its validations by step.
    fn plan_and_validations(&self) -> (Option<Plan>, BTreeMap<u64, Metrics>) {
        let (mut plan, mut validations) = (None, BTreeMap::new());
        for record in EventReader::new(self.events(), 0).unvoided() {
            match record.event {
                Event::Eval { step, metrics } => drop(validations.insert(step, metrics)),
                Event::Plan(own) => plan = plan.or(Some(own)),
                _ => {}
            }
        }
        (plan, validations)
    }

    /// Returns the step of a checkpoint that exists, or of one whose model outlived it.
    pub fn choose_checkpoint(&self, choice: CheckpointChoice) -> Result<u64, Message> {
        let steps = self.checkpoint_steps();
        match choice {
            CheckpointChoice::Step(step)
                if steps.contains(&step) || self.snapshot(step).model().exists() =>
            {
                Ok(step)
            }
            _ if steps.is_empty() => Err(msg!("checkpoints-none")),
            CheckpointChoice::Step(step) => Err(msg!(
                "checkpoint-missing",
                step = step,
                steps = excerpt(&list(steps.iter().rev()))
            )),
            CheckpointChoice::Newest => Ok(steps[0]),
            CheckpointChoice::Best => {
                let params =
                    self.read_job()?.ok_or_else(|| msg!("run-not-found", path = self.path()))?;
                let (plan, validations) = self.plan_and_validations();
                let all = self.list_checkpoints(&params, plan.as_ref(), |step| {
                    validations.get(&step).cloned()
                });
                let best = all.into_iter().find(|own| own.best);
                best.map(|own| own.step).ok_or_else(|| msg!("checkpoints-unscored"))
            }
        }
    }

    fn finish_request(&self) -> PathBuf {
        self.path().join("finish")
    }

    /// Asks the trainer to end the run after its current step, as a success, or takes that back.
    pub fn set_finish_requested(&self, is_requested: bool) -> io::Result<()> {
        let file = self.finish_request();
        if is_requested {
            File::create(file).map(drop)
        } else {
            ignore_missing(fs::remove_file(file))
        }
    }

    pub fn finish_requested(&self) -> bool {
        self.finish_request().exists()
    }

    /// Whether the run has finished once, and was then given more steps.
    pub fn is_extended(&self) -> bool {
        self.path().join("extended").exists()
    }

    /// Makes a finished run an unfinished one with the length of `longer`, which resumes from its last
    /// checkpoint. The result so far becomes that checkpoint's model, and the checkpoint is kept.
    pub fn extend(&self, longer: &Params) -> Result<(), Message> {
        let summary = self.read_summary()?.ok_or_else(|| msg!("extend-unfinished"))?;
        let rows = self.plan_and_validations().0.map(|plan| plan.train_rows);
        let steps = summary.steps;
        if longer.trains_shipped_weights()
            || longer.quantization.is_slb()
            || summary.best_step.is_some()
        {
            return Err(msg!("extend-unsuited"));
        }
        let total =
            rows.filter(|_| self.checkpoint(steps).exists()).map(|rows| longer.total_steps(rows));
        let total = total.ok_or_else(|| msg!("extend-no-checkpoint"))?;
        if total <= steps {
            return Err(msg!("extend-not-longer", steps = steps, total = total));
        }
        let snapshot = self.snapshot(steps);
        let reopen = || {
            ignore_missing(fs::remove_dir_all(snapshot.path()))?;
            fs::create_dir(snapshot.path())?;
            fs::copy(self.job(), snapshot.job())?;
            File::create(self.path().join("extended"))?;
            self.set_kept(steps, true)?;
            self.set_finish_requested(false)?;
            // Without its summary the run counts as unfinished, so a crash from here on loses nothing.
            fs::rename(self.summary(), snapshot.summary())?;
            fs::rename(self.model(), snapshot.model())
        };
        reopen().map_err(|error| unwritable(self.path(), error))?;
        self.write_job(longer)
    }
}
