//! The job queue, which offers the pages and the API everything that can be done to a job.

mod after;
mod background;
mod checkpoints;
mod checks;
mod deletions;
mod disk;
mod evaluation;
mod export;
mod fair_share;
mod order;
mod paths_in_use;
mod playground;
mod presets;
mod push;
mod slots;
mod supervise;
mod sweeps;
mod webhooks;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nibble::msg;
use nibble::params::{JobMetadata, Values};
use nibble::protocol::cluster::Clusters;
use nibble::protocol::{Gpu, Hardware, RunFolder};
use nibble::util::error::Diagnostics;
use nibble::util::i18n::{Message, list};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, Notify, OnceCell, watch};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::store::{Idempotency, Job, JobId, Listing, NO_OWNER, Status, Store};
use crate::{gauges, trainer};
use background::Background;
pub use background::WorkState;
use checks::Readers;
pub use checks::{Purpose, TimeEstimate};
use deletions::Deletions;
pub use deletions::missing_inputs;
pub use evaluation::EvaluationEntry;
pub use export::Export;
use order::Order;
pub use playground::Conversation;
use playground::Playground;
pub use push::{Push, PushRequest};
use slots::Slots;
pub use sweeps::{MAX_JOBS as MAX_SWEEP_JOBS, Oversized, PlanLadder, Variation};

const MAX_IDS_LISTED: usize = 8;

pub struct Queue {
    pub store: Store,
    pub data_dir: PathBuf,
    cpu_slots: usize,
    pub clusters: Clusters,
    hardware: OnceCell<Hardware>,
    readers: Readers,
    order: Mutex<Arc<Order>>,
    /// This says why no job can start, where that is not for want of a slot.
    blocked_reason: watch::Sender<Option<Message>>,
    pub deletions: Deletions,
    pub background: Background,
    playground: Playground,
    moving: Mutex<()>,
    wake_worker: Notify,
    ended: watch::Sender<()>,
    shutdown: CancellationToken,
    /// Once this is cancelled, the shutdown does not wait for checkpoints.
    force_shutdown: CancellationToken,
}

/// Lists job ids for a message, as in `#1, #2`.
pub fn format_ids(ids: Vec<JobId>) -> String {
    let more = (ids.len() > MAX_IDS_LISTED).then(|| "…".to_owned());
    list(ids.iter().take(MAX_IDS_LISTED).map(|id| format!("#{id}")).chain(more))
}

impl Queue {
    /// The playground unloads a model that has been idle for `idle_limit`.
    pub async fn open(
        store: Store,
        data_dir: &Path,
        cpu_slots: usize,
        idle_limit: Duration,
    ) -> anyhow::Result<Queue> {
        // After a lost or restored database, a new job must not land in an old job's folder.
        let folders = std::fs::read_dir(data_dir.join("runs")).into_iter().flatten().flatten();
        let folder_ids =
            folders.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        store.skip_ids(folder_ids.max().unwrap_or(0).into()).await?;
        Ok(Queue {
            store,
            data_dir: data_dir.to_owned(),
            cpu_slots,
            clusters: Clusters::read(data_dir)?,
            hardware: OnceCell::new(),
            readers: Readers::default(),
            order: Mutex::default(),
            blocked_reason: watch::Sender::new(None),
            deletions: Deletions::default(),
            background: Background::default(),
            playground: Playground::new(idle_limit),
            moving: Mutex::new(()),
            wake_worker: Notify::new(),
            ended: watch::Sender::new(()),
            shutdown: CancellationToken::new(),
            force_shutdown: CancellationToken::new(),
        })
    }

    pub fn folder(&self, id: JobId) -> RunFolder {
        RunFolder::new(self.data_dir.join("runs").join(id.to_string()))
    }

    pub async fn job(&self, id: JobId) -> Result<Job, ServiceError> {
        let mut job = self.store.job(id).await?.ok_or_else(ServiceError::no_such_job)?;
        self.fill_queue_positions(std::slice::from_mut(&mut job)).await?;
        Ok(job)
    }

    /// Returns those of the jobs that exist, in the order of their ids.
    pub async fn jobs(&self, ids: &[JobId]) -> Result<Vec<Job>, ServiceError> {
        let mut jobs = Vec::from_iter(self.store.jobs(ids).await?.into_iter().rev());
        self.fill_queue_positions(&mut jobs).await?;
        Ok(jobs)
    }

    /// Returns one page of jobs, newest first, with the cursor of the next page.
    pub async fn page(&self, listing: &Listing) -> Result<(Vec<Job>, Option<JobId>), ServiceError> {
        let (mut jobs, next) = self.store.page(listing).await?;
        self.fill_queue_positions(&mut jobs).await?;
        Ok((jobs, next))
    }

    /// Returns the hardware. A trainer is asked only once, since that means loading libtorch.
    async fn hardware(&self) -> Result<&Hardware, ServiceError> {
        self.hardware
            .get_or_try_init(async || {
                spawn_blocking(trainer::hardware).await?.map_err(ServiceError::Unavailable)
            })
            .await
    }

    /// Returns the hardware with the GPU memory that other programs hold now. A card that has one
    /// of this server's jobs or its playground counts as empty, since they will have left it before
    /// another job starts there.
    async fn current_hardware(&self) -> Result<Hardware, ServiceError> {
        let mut hardware = self.hardware().await?.clone();
        if hardware.gpus.is_empty() {
            return Ok(hardware);
        }
        let running = self.store.queue_snapshot().await?.running;
        let playground_gpu = self.playground.gpu();
        let report = gauges::nvidia_smi(Gpu::USE_QUERY).await.unwrap_or_default();
        for (index, gpu) in hardware.gpus.iter_mut().enumerate() {
            if playground_gpu != Some(index) && running.iter().all(|job| !job.holds(index)) {
                gpu.note_use(&report);
            }
        }
        Ok(hardware)
    }

    /// Returns the slots, or `None` until the hardware is known.
    pub fn known_slots(&self) -> Option<Slots<'_>> {
        Some(Slots {
            cpu: self.cpu_slots,
            gpus: &self.hardware.get()?.gpus,
            clusters: &self.clusters,
        })
    }

    /// Returns a channel that changes whenever a job ends or is deleted.
    pub fn endings(&self) -> watch::Receiver<()> {
        self.ended.subscribe()
    }

    fn announce_end(&self) {
        self.ended.send_replace(());
    }

    /// Checks a job and queues it. Without `must_fit`, a job that seems too large is queued with a
    /// warning: the estimate may be wrong.
    pub async fn submit(
        &self,
        values: Values,
        owner: &Principal,
        idempotency_key: Option<String>,
        must_fit: bool,
    ) -> Result<Job, ServiceError> {
        let idempotency = idempotency(idempotency_key, owner, &values);
        // This comes before the check: the first request's job stands even if its files have since
        // gone.
        if let Some(job) = self.job_for_idempotency_key(idempotency.as_ref()).await? {
            return Ok(job);
        }
        let before_check = self.deletions.count();
        let (checked, metadata) = self.check(values, owner, Purpose::Submit).await?;
        if must_fit && checked.is_too_large() {
            return Err(ServiceError::TooLarge(checked.into()));
        }
        let _no_deletion = self.deletions.hold_inputs(before_check, [&checked.params]).await?;
        match self.store.insert(&checked, owner.id, &metadata, idempotency.as_ref()).await? {
            Some(id) => {
                checkpoints::keep_starting_checkpoint(&checked.params);
                let job = self.job(id).await;
                self.wake_worker.notify_one();
                job
            }
            None => self
                .job_for_idempotency_key(idempotency.as_ref())
                .await?
                .ok_or_else(ServiceError::no_such_job),
        }
    }

    async fn job_for_idempotency_key(
        &self,
        idempotency: Option<&Idempotency>,
    ) -> Result<Option<Job>, ServiceError> {
        let Some(Idempotency { key, request_hash }) = idempotency else { return Ok(None) };
        match self.store.job_with_key(key).await? {
            Some(job) if job.request_hash.as_ref() != Some(request_hash) => {
                Err(ServiceError::Conflict(msg!("job-key-reused", id = job.id as u64)))
            }
            Some(job) => self.job(job.id).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn stop(&self, id: JobId) -> Result<Job, ServiceError> {
        let job = self
            .job_after_change(id, self.store.stop(id).await?, msg!("job-not-stoppable"))
            .await?;
        if job.status == Status::Stopping {
            // This is sooner than the supervisor, which repeats the request until the trainer ends.
            self.folder(id).request_stop().ok();
        } else {
            self.announce_end();
        }
        Ok(job)
    }

    pub async fn resume(&self, id: JobId) -> Result<Job, ServiceError> {
        if matches!(self.store.status(id).await?, Some(Status::Stopped | Status::Failed)) {
            self.folder(id).set_finish_requested(false)?;
        }
        let job = self
            .job_after_change(id, self.store.resume(id).await?, msg!("job-not-resumable"))
            .await;
        self.wake_worker.notify_one();
        job
    }

    /// Sets the `tags` and `notes` that are given. Nothing else of a job can change.
    pub async fn annotate(&self, id: JobId, mut values: Values) -> Result<Job, ServiceError> {
        let mut diagnostics = Diagnostics::default();
        for name in values.keys().filter(|name| !["tags", "notes"].contains(&name.as_str())) {
            diagnostics.error(&nibble::util::i18n::excerpt(name), msg!("job-field-fixed"));
        }
        let [has_tags, has_notes] = ["tags", "notes"].map(|name| values.contains_key(name));
        let metadata = JobMetadata::take(&mut values, &mut diagnostics);
        if !diagnostics.errors.is_empty() {
            return Err(ServiceError::Invalid(diagnostics));
        }
        let notes = has_notes.then(|| metadata.notes.as_deref().unwrap_or_default());
        self.store.annotate(id, has_tags.then(|| metadata.tags()), notes).await?;
        self.job(id).await
    }

    /// Returns the job after a change, or the conflict `otherwise` if nothing changed.
    async fn job_after_change(
        &self,
        id: JobId,
        changed: bool,
        otherwise: Message,
    ) -> Result<Job, ServiceError> {
        let job = self.job(id).await?;
        if changed { Ok(job) } else { Err(ServiceError::Conflict(otherwise)) }
    }
}

fn idempotency(key: Option<String>, owner: &Principal, request: &Values) -> Option<Idempotency> {
    // Each user has keys of their own. No header can hold a line break.
    let scoped = |key| if owner.id == NO_OWNER { key } else { format!("{}\n{key}", owner.id) };
    key.map(|key| Idempotency { key: scoped(key), request_hash: request_hash(request) })
}

/// Returns a hash that is the same for the same parameters in any order.
pub fn request_hash(values: &Values) -> String {
    let mut sorted = serde_json::Value::Object(values.clone());
    sorted.sort_all_objects();
    nibble::io::files::hex(Sha256::new().chain_update(sorted.to_string()))
}
