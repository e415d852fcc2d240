//! Sees one running job through: gives it a trainer, or finds the one that it has, and records what that reports.

use std::sync::Arc;
use std::time::Duration;

use nibble::params;
use nibble::protocol::{Outcome, RunFolder, SlurmStatus};
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::Queue;
use super::backend::{Attempt, Backend, BackendError, Local, Slurm};
use super::worker::RETRY_INTERVAL;
use crate::error::ServiceError;
use crate::store::{Job, JobId, Status};
use crate::trainer::{Poll, read_state};

const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A job that loses this many trainers without getting further would lose the next one too.
const MAX_RESTARTS: u32 = 3;

impl Queue {
    /// The job keeps its slot until its end is recorded.
    pub(super) async fn see_through(self: Arc<Self>, id: JobId) {
        // Kept, so that a write that fails is tried again, and the job is not.
        let mut outcome = None;
        while let Err(refusal) = self.conclude(id, &mut outcome).await {
            tracing::error!("job {id}: {:#}", refusal.into_error());
            if self.shutdown.run_until_cancelled(sleep(RETRY_INTERVAL)).await.is_none() {
                self.folder(id).request_stop().ok();
                return;
            }
        }
    }

    async fn conclude(&self, id: JobId, outcome: &mut Option<Outcome>) -> Result<(), ServiceError> {
        if outcome.is_none() {
            *outcome = match self.job(id).await?.params.job.backend {
                params::Backend::Local => Some(self.run(&Local(self), id).await?),
                // The next server takes it up where it stands.
                params::Backend::Slurm => self
                    .shutdown
                    .run_until_cancelled(self.run(&Slurm(self), id))
                    .await
                    .transpose()?,
            };
        }
        match outcome {
            Some(outcome) => self.record(id, outcome.clone()).await,
            None => Ok(()),
        }
    }

    async fn run<B: Backend>(&self, backend: &B, id: JobId) -> Result<Outcome, ServiceError> {
        let (folder, mut has_died) = (self.folder(id), false);
        loop {
            let attempt = match backend.attach(&folder, &self.job(id).await?).await.transpose() {
                Some(found) => found,
                None => {
                    let job = self.job(id).await?;
                    if let Some(outcome) =
                        self.reason_to_end(backend, &job, &folder, has_died).await?
                    {
                        return Ok(outcome);
                    }
                    has_died = false;
                    self.raise_fence().await?;
                    backend.submit(&folder, job).await
                }
            };
            match attempt {
                Ok(attempt) => match self.follow::<B>(id, attempt).await {
                    Some(outcome) => return Ok(outcome),
                    None => has_died = true,
                },
                Err(BackendError::Refused(message)) => return Ok(Outcome::Failed(message)),
                Err(BackendError::Transient(status)) => {
                    let mut state = self.job(id).await?.state;
                    let job_id = state.progress.slurm.and_then(|known| known.job_id);
                    state.progress.slurm = Some(SlurmStatus { job_id, ..status });
                    self.store.save_state(id, &state).await?;
                    sleep(ASK_AGAIN_AFTER).await;
                }
            }
        }
    }

    /// Of a job that has no trainer. Its last may have died or ended while there was no server.
    async fn reason_to_end(
        &self,
        backend: &impl Backend,
        job: &Job,
        folder: &RunFolder,
        has_died: bool,
    ) -> Result<Option<Outcome>, ServiceError> {
        let state = block_in_place(|| read_state(folder));
        // Otherwise the folder tells of a time before the job was resumed.
        let is_news = job.state.outcome.is_none();
        if is_news {
            self.store.save_state(job.id, &state).await?;
        }
        let has_died = has_died || (is_news && state.progress.phase.is_some());
        Ok(match state.outcome {
            Some(Outcome::Finished)
                if folder.read_summary().is_ok_and(|summary| summary.is_some()) =>
            {
                state.outcome
            }
            Some(Outcome::Failed(_)) if is_news => state.outcome,
            _ if job.status == Status::Stopping || self.shutdown.is_cancelled() => {
                Some(Outcome::Stopped)
            }
            _ if has_died => {
                tracing::warn!("job {}: its trainer ended early", job.id);
                (self.store.count_restart(job.id).await? > MAX_RESTARTS)
                    .then(|| Outcome::Failed(backend.gave_up()))
            }
            _ => None,
        })
    }

    /// `None` if the job needs another trainer. Progress is only a copy, and failing to store it must not lose track of this one.
    async fn follow<B: Backend>(&self, id: JobId, mut attempt: B::Attempt) -> Option<Outcome> {
        let mut measured_at = None;
        loop {
            let news = attempt.poll().await;
            if !matches!(news, Poll::Unchanged) {
                self.store.save_state(id, attempt.state()).await.ok();
            }
            match news {
                // Someone cancelled it at the cluster, and would not want it back.
                Poll::Ended(Outcome::Stopped) if B::OUTLIVES_SERVER => {
                    self.store.stop(id).await.ok();
                    return Some(Outcome::Stopped);
                }
                Poll::Ended(outcome) => return Some(outcome),
                Poll::Died => return None,
                _ if measured_at != attempt.state().checkpoint_step => {
                    measured_at = attempt.state().checkpoint_step;
                    self.measure(id, false).await;
                }
                _ => {}
            }
            let ends_with_server = self.shutdown.is_cancelled() && !B::OUTLIVES_SERVER;
            if ends_with_server || matches!(self.store.status(id).await, Ok(Some(Status::Stopping)))
            {
                attempt.stop(self.hurry.is_cancelled()).await;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn record(&self, id: JobId, outcome: Outcome) -> Result<(), ServiceError> {
        let folder = self.folder(id);
        let mut state = block_in_place(|| read_state(&folder));
        state.end(outcome.clone());
        self.store.save_state(id, &state).await?;
        // Whatever else happened, a run with a summary is whole.
        let (status, summary, error) = match (folder.read_summary(), outcome) {
            (Ok(Some(summary)), _) => (Status::Succeeded, Some(summary), None),
            (_, Outcome::Failed(message)) | (Err(message), _) => {
                (Status::Failed, None, Some(message))
            }
            // Nobody asked for this stop through Nibble: the server or the machine is shutting down.
            (Ok(None), _) if self.store.put_back(id).await? => return Ok(()),
            (Ok(None), _) => (Status::Stopped, None, None),
        };
        self.measure(id, status == Status::Succeeded).await;
        self.store.finish(id, status, summary.as_ref(), error.as_ref()).await?;
        tracing::info!("job {id} {}", status.name());
        self.announce_end();
        Ok(())
    }
}
