//! What can be done to a job. The pages and the API are two faces of this.

mod datasets;
mod export;
mod reading;
mod worker;

use std::path::{Path, PathBuf};

use nibble::fault::Findings;
use nibble::files::ignore_missing;
use nibble::i18n::Message;
use nibble::msg;
use nibble::params::Values;
use nibble::preflight::Checked;
use nibble::run::{Hardware, RunFolder};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, Notify, OnceCell, RwLock};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::store::{Idempotency, Job, JobId, Status, Store};
use crate::trainer;
use reading::Turns;
pub use reading::{Expected, Purpose};

pub struct Queue {
    pub store: Store,
    runs: PathBuf,
    slots: usize,
    hardware: OnceCell<Hardware>,
    turns: Turns,
    /// Held from a job's check until it is stored, so that its data is not deleted in between.
    submitting: RwLock<()>,
    /// Each export holds a model in memory.
    exporting: Mutex<()>,
    wake_worker: Notify,
    shutdown: CancellationToken,
}

/// Why something was not done.
pub enum Refusal {
    NoSuchJob,
    NoSuchDataset,
    Invalid(Findings),
    /// It is not expected to fit in memory.
    TooLarge(Box<Checked>),
    /// It does not suit the job's present state.
    Conflict(Message),
    Unavailable(Message),
    Internal(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Refusal {
        Refusal::Internal(error.into())
    }
}

impl Queue {
    pub async fn open(data_dir: &Path, slots: usize) -> anyhow::Result<Queue> {
        let runs = data_dir.join("runs");
        std::fs::create_dir_all(&runs)?;
        // After a lost or restored database, a new job must not land in an old job's folder.
        let folder_ids =
            std::fs::read_dir(&runs)?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        Ok(Queue {
            store: Store::open(&data_dir.join("nibble.db"), folder_ids.max().unwrap_or(0).into()).await?,
            runs,
            slots,
            hardware: OnceCell::new(),
            turns: Turns::default(),
            submitting: RwLock::new(()),
            exporting: Mutex::new(()),
            wake_worker: Notify::new(),
            shutdown: CancellationToken::new(),
        })
    }

    pub fn folder(&self, id: JobId) -> RunFolder {
        RunFolder::new(self.runs.join(id.to_string()))
    }

    pub async fn job(&self, id: JobId) -> Result<Job, Refusal> {
        self.store.job(id).await?.ok_or(Refusal::NoSuchJob)
    }

    /// Asked of a trainer once, since that means loading libtorch.
    async fn hardware(&self) -> Result<&Hardware, Refusal> {
        self.hardware
            .get_or_try_init(async || spawn_blocking(trainer::hardware).await?.map_err(Refusal::Unavailable))
            .await
    }

    /// Without `must_fit`, a job that seems too large is queued with a warning: the estimate may be wrong.
    pub async fn submit(
        &self,
        values: Values,
        idempotency_key: Option<String>,
        must_fit: bool,
    ) -> Result<Job, Refusal> {
        let idempotency = idempotency_key.map(|key| Idempotency { key, request_hash: request_hash(&values) });
        // Before the check: the first request's job stands even if its files have since gone.
        if let Some(job) = self.made_earlier(idempotency.as_ref()).await? {
            return Ok(job);
        }
        let _submitting = self.submitting.read().await;
        let checked = self.check(values, Purpose::Submit).await?;
        if must_fit && checked.estimate.as_ref().is_some_and(|estimate| !estimate.fits()) {
            return Err(Refusal::TooLarge(checked.into()));
        }
        match self.store.insert(&checked, idempotency.as_ref()).await? {
            Some(id) => {
                let job = self.job(id).await;
                self.wake_worker.notify_one();
                job
            }
            None => self.made_earlier(idempotency.as_ref()).await?.ok_or(Refusal::NoSuchJob),
        }
    }

    async fn made_earlier(&self, idempotency: Option<&Idempotency>) -> Result<Option<Job>, Refusal> {
        let Some(Idempotency { key, request_hash }) = idempotency else { return Ok(None) };
        match self.store.job_with_key(key).await? {
            Some(job) if job.request_hash.as_ref() != Some(request_hash) => {
                Err(Refusal::Conflict(msg!("job-key-reused", id = job.id as u64)))
            }
            found => Ok(found),
        }
    }

    pub async fn stop(&self, id: JobId) -> Result<Job, Refusal> {
        let job = self.after(id, self.store.stop(id).await?, msg!("job-not-stoppable")).await?;
        if job.status == Status::Stopping {
            // Sooner than the worker would, which repeats the request until the trainer ends.
            self.folder(id).request_stop().ok();
        }
        Ok(job)
    }

    pub async fn resume(&self, id: JobId) -> Result<Job, Refusal> {
        let job = self.after(id, self.store.resume(id).await?, msg!("job-not-resumable")).await;
        self.wake_worker.notify_one();
        job
    }

    pub async fn move_to(&self, id: JobId, place: u32) -> Result<Job, Refusal> {
        self.after(id, self.store.move_to(id, place).await?, msg!("job-not-waiting")).await
    }

    pub async fn delete(&self, id: JobId) -> Result<(), Refusal> {
        if !self.store.delete(id).await? {
            return self.after(id, false, msg!("job-not-deletable")).await.map(drop);
        }
        Ok(ignore_missing(tokio::fs::remove_dir_all(self.folder(id).path()).await)?)
    }

    /// The job after a change, or why there was none.
    async fn after(&self, id: JobId, changed: bool, otherwise: Message) -> Result<Job, Refusal> {
        let job = self.job(id).await?;
        if changed { Ok(job) } else { Err(Refusal::Conflict(otherwise)) }
    }
}

/// The same for the same parameters in any order.
pub fn request_hash(values: &Values) -> String {
    let mut sorted = serde_json::Value::Object(values.clone());
    sorted.sort_all_objects();
    nibble::files::hex(Sha256::new().chain_update(sorted.to_string()))
}
