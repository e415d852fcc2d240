//! Gives waiting jobs their slots, and sees that every running job is supervised.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use nibble::msg;
use nibble::util::i18n::bytes;
use tokio::task::{self, JoinSet};
use tokio::time::sleep;

use super::Queue;
use super::slots::Slots;
use crate::error::ServiceError;
use crate::gauges;
use crate::store::JobId;

/// A write is retried this long after the database has refused it, as it does on a full disk.
pub const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// With less free disk space, the queue waits. Otherwise each job in turn would start and fail.
const MIN_FREE_BYTES: u64 = 32 << 20;

/// The tasks that supervise the running jobs, one for each.
#[derive(Default)]
struct Supervisors {
    tasks: JoinSet<()>,
    jobs: HashMap<task::Id, JobId>,
}

impl Supervisors {
    fn has(&self, job: JobId) -> bool {
        self.jobs.values().any(|&id| id == job)
    }

    /// Waits for a supervisor to end and returns its job, or returns `None` if there is none.
    async fn join_next(&mut self) -> Option<JobId> {
        let ended = self.tasks.join_next_with_id().await?;
        self.jobs.remove(&ended.map_or_else(|panic| panic.id(), |(task, ())| task))
    }
}

impl Queue {
    /// Begins a graceful shutdown. Jobs on this machine save a checkpoint and go back to the head
    /// of the queue; then [`Self::work`] returns.
    pub fn shut_down(&self) {
        self.shutdown.cancel();
    }

    /// Kills the trainers that a shutdown is waiting for.
    pub fn force_shut_down(&self) {
        self.force_shutdown.cancel();
    }

    pub async fn work(self: Arc<Self>) {
        let queue = Arc::clone(&self);
        let probe = tokio::spawn(async move { queue.hardware().await.is_ok() });
        let queue = Arc::clone(&self);
        tokio::spawn(async move { queue.measure_old_jobs().await.is_ok() });

        tokio::spawn(Arc::clone(&self).call_webhooks());

        let mut supervisors = Supervisors::default();
        loop {
            match self.dispatch(&mut supervisors).await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => tracing::error!("cannot start a job: {:#}", error.into_error()),
            }
            tokio::select! {
                biased;
                () = self.shutdown.cancelled() => break,
                Some(_) = supervisors.join_next() => {}
                () = self.wake_worker.notified() => {}
                () = sleep(RETRY_INTERVAL) => {}
            }
        }
        self.blocked_reason.send_replace(Some(msg!("waits-for-restart")));
        self.playground.close().await;
        while supervisors.join_next().await.is_some() {}
        // The hardware probe is a child process too, so it is waited for.
        self.force_shutdown.run_until_cancelled(probe).await;
    }

    /// Starts at most one job, and returns whether to look again at once at once. The database says
    /// what is running, so a new server takes up the last one's jobs.
    async fn dispatch(
        self: &Arc<Self>,
        supervisors: &mut Supervisors,
    ) -> Result<bool, ServiceError> {
        let order = self.order().await?;
        let snapshot = &order.snapshot;
        for job in &snapshot.running {
            if !supervisors.has(job.id) {
                let task = supervisors.tasks.spawn(Arc::clone(self).supervise(job.id));
                supervisors.jobs.insert(task.id(), job.id);
            }
        }
        let were_known = self.known_slots().is_some();
        let slots = self.usable_slots(!snapshot.waiting.is_empty()).await;
        let Some(slots) = slots.filter(|_| !self.shutdown.is_cancelled()) else { return Ok(false) };
        if !were_known {
            // The order may have changed while a trainer was asked.
            return Ok(true);
        }
        // A job that was requeued or resumed just now keeps its turn, until its last supervisor has
        // gone.
        let Some((job, mut gpu)) =
            slots.next_job(snapshot).filter(|(job, _)| !supervisors.has(job.id))
        else {
            return Ok(false);
        };
        if gpu.is_some() && slots.gpus.len() > 1 {
            // Only now is it worth asking which of the free slots other programs are using.
            let hardware = self.current_hardware().await?;
            gpu = Slots { gpus: &hardware.gpus, ..slots }
                .next_job(snapshot)
                .filter(|(same, _)| same.id == job.id)
                .map_or(gpu, |(_, better)| better);
        }
        self.store.claim(job, gpu).await?;
        Ok(true)
    }

    /// Returns `None` while no job can start, and leaves the reason in `blocked_reason`.
    async fn usable_slots(&self, any_job_waits: bool) -> Option<Slots<'_>> {
        let free = gauges::disk(&self.data_dir).map_or(u64::MAX, gauges::Usage::free);
        let reason = if free < MIN_FREE_BYTES {
            Some(msg!("waits-for-disk", free = bytes(free)))
        } else {
            self.store.restore_reserve();
            match any_job_waits.then(|| self.hardware()) {
                Some(probe) => {
                    probe.await.err().and_then(|error| error.into_error().downcast().ok())
                }
                None => None,
            }
        };
        let slots = self.known_slots().filter(|_| reason.is_none());
        self.blocked_reason.send_replace(reason);
        slots
    }
}
