//! Lets a job wait for another: for the one that `after` names, or for its ladder's float job.

use nibble::model::run_at_checkpoint;
use nibble::msg;
use nibble::params::{Params, Request, plain};
use nibble::protocol::{CheckpointChoice, RunFolder};
use nibble::util::error::{AtField, Diagnostics};
use nibble::util::i18n::Message;
use tokio::task::block_in_place;

use super::Queue;
use crate::error::ServiceError;
use crate::store::{Job, JobId, Status};

/// Writes out the step that `RUN@best` or `RUN@last` means in `init_from`, now that the run has ended.
fn choose_starting_checkpoint(job: &mut Params) -> Result<(), Message> {
    let typed = job.tuning.init_from.clone().unwrap_or_default();
    let (path, Some(choice)) = run_at_checkpoint(&typed) else { return Ok(()) };
    let run = RunFolder::new(path);
    let step = run.choose_checkpoint(choice)?;
    // An adapter on a fully tuned model has that model as its base.
    if *RunFolder::new(&typed).model() == *job.job.model {
        job.job.model = run.snapshot(step).model().display().to_string();
    }
    job.tuning.init_from = Some(format!("{path}@{step}"));
    Ok(())
}

impl Queue {
    /// Checks a job's `after`. If the job also starts from that one's result, which is not there yet, the
    /// request is given that job's parameters to be checked against.
    pub(super) async fn with_after(
        &self,
        request: Request,
        after: JobId,
        diagnostics: &mut Diagnostics,
    ) -> Result<Request, ServiceError> {
        let earlier = match self.store.job(after).await? {
            None => Err(msg!("after-no-such-job", job = after as u64)),
            Some(job) if job.status == Status::Failed => {
                Err(msg!("after-failed", job = after as u64))
            }
            Some(job) => Ok(job),
        };
        let folder = self.folder(after);
        let starts_from_it = request.given("init_from").is_some_and(|typed| {
            let typed = plain(&typed);
            let (run, checkpoint) = run_at_checkpoint(&typed);
            *folder.path() == *run && !matches!(checkpoint, Some(CheckpointChoice::Step(_)))
        });
        Ok(match diagnostics.keep(earlier.at("after")) {
            Some(job) if starts_from_it && job.status != Status::Succeeded => {
                request.awaiting(job.params)
            }
            Some(_) | None => request,
        })
    }

    /// Ends the wait of a job that is about to start, or returns why it cannot start.
    ///
    /// A rung is made to compress its ladder's float job, so that the tuning is done once. If that job has
    /// no result, the rung stays as it is and tunes the model itself.
    pub(super) async fn end_wait(
        &self,
        mut job: Job,
    ) -> Result<Result<Job, Message>, ServiceError> {
        let Some(earlier) = job.after_id else { return Ok(Ok(job)) };
        // The earlier job cannot be deleted once the stored parameters name its folder.
        let _no_deletion = self.deletions.hold().await;
        match (self.store.status(earlier).await?, job.needs_success) {
            (Some(Status::Succeeded), false) => {
                job.params.tuning.init_from =
                    Some(self.folder(earlier).path().display().to_string());
                job.params.qat.tune_first = false;
            }
            (Some(Status::Succeeded), true) => {
                if let Err(reason) = block_in_place(|| choose_starting_checkpoint(&mut job.params))
                {
                    return Ok(Err(reason));
                }
            }
            (_, false) => {}
            (Some(_), true) => return Ok(Err(msg!("after-failed", job = earlier as u64))),
            (None, true) => return Ok(Err(msg!("after-no-such-job", job = earlier as u64))),
        }
        self.store.end_wait(job.id, &job.params).await?;
        Ok(Ok(job))
    }
}
