//! Sees one running job through: gives it a trainer, or finds the one that it has, and records what that reports.

use std::sync::Arc;
use std::time::Duration;

use nibble::files::unwritable;
use nibble::i18n::Message;
use nibble::msg;
use nibble::run::{Outcome, RunFolder};
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::Queue;
use super::worker::RETRY_INTERVAL;
use crate::refusal::Refusal;
use crate::store::{Job, JobId, Status};
use crate::trainer::{Attempt, Poll};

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

    async fn conclude(&self, id: JobId, outcome: &mut Option<Outcome>) -> Result<(), Refusal> {
        let outcome = match outcome {
            Some(known) => known,
            None => outcome.insert(self.run(id).await?),
        };
        self.record(id, outcome.clone()).await
    }

    async fn run(&self, id: JobId) -> Result<Outcome, Refusal> {
        let folder = self.folder(id);
        // Its trainer may have died while there was no server, as it does in a reboot.
        let mut has_died = !folder.is_live() && {
            let state = block_in_place(|| Attempt::attach(&folder)).state;
            let was_at_work = state.progress.phase.is_some() && self.job(id).await?.state.outcome.is_none();
            if was_at_work {
                self.store.save_state(id, &state).await?;
            }
            was_at_work
        };
        loop {
            let job = self.job(id).await?;
            let attempt = if folder.is_live() {
                block_in_place(|| Attempt::attach(&folder))
            } else if job.status == Status::Stopping || self.shutdown.is_cancelled() {
                return Ok(Outcome::Stopped);
            } else if has_died && self.store.count_restart(id).await? > MAX_RESTARTS {
                return Ok(Outcome::Failed(msg!("trainer-killed")));
            } else {
                self.raise_fence().await?;
                self.playground.make_way(job.gpu.map(|index| index as usize)).await;
                match block_in_place(|| self.start(&folder, job)) {
                    Ok(attempt) => attempt,
                    Err(message) => return Ok(Outcome::Failed(message)),
                }
            };
            match self.follow(id, attempt).await {
                Some(outcome) => return Ok(outcome),
                None => tracing::warn!("job {id}: its trainer died"),
            }
            has_died = true;
        }
    }

    fn start(&self, folder: &RunFolder, Job { mut params, gpu, .. }: Job) -> Result<Attempt, Message> {
        if let Some(index) = gpu {
            params.device.device = format!("cuda:{index}");
        }
        folder.write_job(&params)?;
        folder.clear_stop().map_err(|error| unwritable(folder.path(), error))?;
        let at_once = self.known_slots().map_or(0, |slots| slots.gpus).max(self.cpu_slots);
        Attempt::start(folder, |command| {
            // Threads that outnumber the cores spin against each other.
            if at_once > 1 && std::env::var_os("OMP_NUM_THREADS").is_none() {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                command.env("OMP_NUM_THREADS", (cores / at_once).max(1).to_string());
            }
        })
    }

    /// `None` if the trainer died. Progress is only a copy, and failing to store it must not lose track of the trainer.
    async fn follow(&self, id: JobId, mut attempt: Attempt) -> Option<Outcome> {
        let mut measured_at = None;
        loop {
            let news = attempt.poll();
            if !matches!(news, Poll::Unchanged) {
                self.store.save_state(id, &attempt.state).await.ok();
            }
            match news {
                Poll::Ended(outcome) => return Some(outcome),
                Poll::Died => return None,
                _ if measured_at != attempt.state.checkpoint_step => {
                    measured_at = attempt.state.checkpoint_step;
                    self.measure(id, false).await;
                }
                _ => {}
            }
            if self.hurry.is_cancelled() {
                attempt.kill();
            } else if self.shutdown.is_cancelled() || matches!(self.store.status(id).await, Ok(Some(Status::Stopping)))
            {
                // A full disk has no room for the request's file.
                self.folder(id).request_stop().unwrap_or_else(|_| attempt.interrupt());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn record(&self, id: JobId, outcome: Outcome) -> Result<(), Refusal> {
        let folder = self.folder(id);
        let mut state = block_in_place(|| Attempt::attach(&folder)).state;
        state.end(outcome.clone());
        self.store.save_state(id, &state).await?;
        // Whatever else happened, a run with a summary is whole.
        let (status, summary, error) = match (folder.read_summary(), outcome) {
            (Ok(Some(summary)), _) => (Status::Succeeded, Some(summary), None),
            (_, Outcome::Failed(message)) | (Err(message), _) => (Status::Failed, None, Some(message)),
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
