//! Gives waiting jobs a trainer each, as slots come free, and records what the trainers report.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use nibble::files::unwritable;
use nibble::i18n::Message;
use nibble::msg;
use nibble::params::Params;
use nibble::run::{Outcome, RunFolder};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;

use super::Queue;
use crate::store::{JobId, Status};
use crate::trainer::{Attempt, Poll};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long to wait after the database has refused a write, as it does on a full disk.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A job that kills this many trainers without getting further would kill the next one too.
const MAX_RESTARTS: u32 = 3;

impl Queue {
    /// Running jobs save a checkpoint and go back to the head of the queue; then [`Self::work`] returns.
    pub fn shut_down(&self) {
        self.shutdown.cancel();
    }

    pub async fn work(self: Arc<Self>) {
        let queue = Arc::clone(&self);
        tokio::spawn(async move { queue.hardware().await.is_ok() });

        let mut running = JoinSet::new();
        let mut recovered = false;
        while !self.shutdown.is_cancelled() {
            let next = match recovered {
                false => self.store.unfinished().await.inspect(|_| recovered = true),
                true if running.len() < self.slots => self.store.claim_next().await.map(Vec::from_iter),
                true => Ok(Vec::new()),
            };
            let started =
                next.inspect_err(|error| tracing::error!("cannot read the queue: {error}")).unwrap_or_default();
            for &id in &started {
                running.spawn(Arc::clone(&self).see_through(id));
            }
            if started.is_empty() {
                tokio::select! {
                    () = self.wake_worker.notified() => {}
                    Some(_) = running.join_next() => {}
                    () = self.shutdown.cancelled() => {}
                    () = sleep(RETRY_INTERVAL) => {}
                }
            }
        }
        while running.join_next().await.is_some() {}
    }

    /// Keeps the slot until the job's end is recorded.
    async fn see_through(self: Arc<Self>, id: JobId) {
        while let Err(error) = self.run(id).await {
            tracing::error!("job {id}: {error:#}");
            if self.shutdown.run_until_cancelled(sleep(RETRY_INTERVAL)).await.is_none() {
                self.folder(id).request_stop().ok();
                return;
            }
        }
    }

    async fn run(&self, id: JobId) -> Result<()> {
        let folder = self.folder(id);
        loop {
            let Some(job) = self.store.job(id).await? else { return Ok(()) };
            let outcome = if folder.is_live() {
                self.follow(id, block_in_place(|| Attempt::attach(&folder))).await?
            } else if job.status == Status::Stopping || self.shutdown.is_cancelled() {
                Some(Outcome::Stopped)
            } else {
                match block_in_place(|| self.start(&folder, &job.params)) {
                    Ok(attempt) => self.follow(id, attempt).await?,
                    Err(message) => Some(Outcome::Failed(message)),
                }
            };
            match outcome {
                Some(outcome) => return self.record(id, outcome).await,
                None if self.store.count_restart(id).await? > MAX_RESTARTS => {
                    return self.record(id, Outcome::Failed(msg!("trainer-killed"))).await;
                }
                None => tracing::warn!("job {id}: its trainer died; starting another"),
            }
        }
    }

    fn start(&self, folder: &RunFolder, params: &Params) -> Result<Attempt, Message> {
        folder.write_job(params)?;
        folder.clear_stop().map_err(|error| unwritable(folder.path(), error))?;
        Attempt::start(folder, |command| {
            // Threads that outnumber the cores spin against each other.
            if self.slots > 1 && std::env::var_os("OMP_NUM_THREADS").is_none() {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                command.env("OMP_NUM_THREADS", (cores / self.slots).max(1).to_string());
            }
        })
    }

    /// `None` if the trainer died.
    async fn follow(&self, id: JobId, mut attempt: Attempt) -> Result<Option<Outcome>> {
        loop {
            match attempt.poll() {
                Poll::Unchanged => {}
                // Progress is only a copy. Failing to store it must not lose track of the trainer.
                Poll::Changed => drop(self.store.save_state(id, &attempt.state).await),
                Poll::Ended(outcome) => {
                    return Ok(self.store.save_state(id, &attempt.state).await.map(|()| Some(outcome))?);
                }
                Poll::Died => return Ok(self.store.save_state(id, &attempt.state).await.map(|()| None)?),
            }
            if self.shutdown.is_cancelled() || matches!(self.store.status(id).await, Ok(Some(Status::Stopping))) {
                self.folder(id).request_stop().ok();
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn record(&self, id: JobId, outcome: Outcome) -> Result<()> {
        if let Some(mut job) = self.store.job(id).await? {
            job.state.end(outcome.clone());
            self.store.save_state(id, &job.state).await?;
        }
        // Whatever else happened, a run with a summary is whole.
        let (status, summary, error) = match (self.folder(id).read_summary(), outcome) {
            (Ok(Some(summary)), _) => (Status::Succeeded, Some(summary), None),
            (_, Outcome::Failed(message)) | (Err(message), _) => (Status::Failed, None, Some(message)),
            // Nobody asked for this stop through Nibble: the server or the machine is shutting down.
            (Ok(None), _) if self.store.put_back(id).await? => return Ok(()),
            (Ok(None), _) => (Status::Stopped, None, None),
        };
        tracing::info!("job {id} {}", status.name());
        Ok(self.store.finish(id, status, summary.as_ref(), error.as_ref()).await?)
    }
}
