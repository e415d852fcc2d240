//! Uses a job's checkpoints as models, keeps them, and changes where its training ends.

use nibble::io::files::ignore_missing;
use nibble::model::run_at_checkpoint;
use nibble::msg;
use nibble::params::{Params, Request, Values};
use nibble::protocol::{CheckpointChoice, RunFolder};
use nibble::util::i18n::{excerpt, list};
use tokio::task::block_in_place;

use super::Queue;
use crate::error::ServiceError;
use crate::store::{Job, Status};

/// Keeps the checkpoint that a queued job will start from. If that fails, the job says so when it starts.
pub(super) fn keep_starting_checkpoint(job: &Params) {
    let start = job.tuning.init_from.as_deref().map(run_at_checkpoint);
    if let Some((run, Some(CheckpointChoice::Step(step)))) = start {
        RunFolder::new(run).set_kept(step, true).ok();
    }
}

impl Queue {
    /// Returns the step of the checkpoint that is meant, or `None` for the job's result. A stopped or failed
    /// job that is given no checkpoint uses its newest.
    pub fn model_step(
        &self,
        job: &Job,
        choice: Option<CheckpointChoice>,
    ) -> Result<Option<u64>, ServiceError> {
        let folder = self.folder(job.id);
        let choice = match choice {
            Some(choice) => choice,
            None if job.status == Status::Succeeded => return Ok(None),
            None if job.status.is_active() || folder.checkpoint_steps().is_empty() => {
                return Err(ServiceError::Conflict(msg!("job-no-model")));
            }
            None => CheckpointChoice::Newest,
        };
        let step = block_in_place(|| folder.choose_checkpoint(choice));
        let step = step.map_err(|reason| ServiceError::at("checkpoint", reason))?;
        let of_result =
            job.summary.as_ref().map(|summary| summary.best_step.unwrap_or(summary.steps));
        Ok(Some(step).filter(|&step| Some(step) != of_result))
    }

    /// Ends a job as a success with the steps that it has taken. One that is at rest is resumed for that.
    pub async fn finish_now(&self, job: &Job) -> Result<Job, ServiceError> {
        let folder = self.folder(job.id);
        let can_finish = match job.status {
            Status::Running => job.state.plan.is_some(),
            Status::Queued | Status::Stopped | Status::Failed => {
                !folder.checkpoint_steps().is_empty()
            }
            Status::Stopping | Status::Succeeded => false,
        };
        if !can_finish {
            return Err(ServiceError::Conflict(msg!("job-not-finishable")));
        }
        let staged = job.state.plan.as_ref().filter(|_| job.params.trains_shipped_weights());
        if staged
            .is_some_and(|plan| job.state.progress.step <= job.params.tuning_steps(plan.train_rows))
        {
            return Err(ServiceError::Conflict(msg!("job-not-yet-quantized")));
        }
        folder.set_finish_requested(true)?;
        self.store.resume(job.id).await?;
        self.wake_worker.notify_one();
        self.job(job.id).await
    }

    /// Queues a job that has succeeded again, to train up to a greater `epochs` or `max_steps`.
    pub async fn extend(&self, job: &Job, length: Values) -> Result<Job, ServiceError> {
        const KNOWN: [&str; 2] = ["epochs", "max_steps"];
        if let Some(name) = length.keys().find(|name| !KNOWN.contains(&name.as_str())) {
            let unknown = msg!("field-unknown", name = excerpt(name), known = list(KNOWN));
            return Err(ServiceError::at(&excerpt(name), unknown));
        }
        let request = Request::new(length);
        let names_epochs = request.given("epochs").is_some();
        let (given, diagnostics) = request.resolve();
        if let Some(error) =
            diagnostics.errors.into_iter().find(|error| KNOWN.contains(&&*error.field))
        {
            return Err(ServiceError::at(&error.field, error.message));
        }
        if !names_epochs && given.training.max_steps.is_none() {
            return Err(ServiceError::at("epochs", msg!("param-required", name = "epochs")));
        }
        let mut longer = job.params.clone();
        longer.training.max_steps = given.training.max_steps;
        if names_epochs {
            longer.training.epochs = given.training.epochs;
        }
        let folder = self.folder(job.id);
        let _deletion = self.lock_if_unused(&[folder.path().to_owned()]).await?;
        if self.store.status(job.id).await? != Some(Status::Succeeded) {
            return Err(ServiceError::Conflict(msg!("extend-unfinished")));
        }
        self.refuse_while_working(job.id)?;
        block_in_place(|| folder.extend(&longer)).map_err(ServiceError::Conflict)?;
        // The exports of the old result would pass for those of the new one.
        block_in_place(|| ignore_missing(std::fs::remove_dir_all(folder.exports())))?;
        self.store.extend(job.id, &longer).await?;
        self.playground.unload(job.id).await;
        self.wake_worker.notify_one();
        self.job(job.id).await
    }
}
