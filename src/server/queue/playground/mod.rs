//! Lets people try finished jobs. One model is loaded at a time, and only where it is in no job's
//! way.

mod session;

use std::sync::Arc;
use std::time::Duration;

use nibble::msg;
use nibble::params::DeviceChoice;
use nibble::protocol::{
    Answer, CheckpointChoice, Event, QUESTIONS_TOGETHER, Question, Record, RunFolder,
};
use nibble::util::i18n::{Message, bytes};
use tokio::sync::{Mutex, OwnedSemaphorePermit, mpsc};

use super::Queue;
use crate::accounts::{Principal, Shares};
use crate::error::ServiceError;
use crate::gauges;
use crate::store::{Job, JobId};
use session::{Placement, Session};

/// Besides its weights, a model needs this much for libtorch, a long prompt's activations and its
/// KV cache.
const WORKING_BYTES: u64 = 768 << 20;

pub struct Playground {
    idle_limit: Duration,
    /// A user's further questions wait outside the common line, so users take turns in it. A share
    /// leaves room for another user's question to the same model.
    shares: Shares,
    /// Questions are admitted in order, so that one for another model is not starved.
    admission: Mutex<()>,
    /// This is held from choosing a device until the process is there, so that a job which takes
    /// that device finds it.
    loaded: Mutex<Option<Arc<Session>>>,
}

/// The stream of answers to one question. Dropping it withdraws the question.
pub struct Conversation {
    /// This says where the model runs, and why there.
    pub note: Message,
    pub device: String,
    pub answers: mpsc::UnboundedReceiver<Answer>,
    /// These have been taken out of the answers so far.
    pub warnings: Vec<Message>,
    _share: Option<OwnedSemaphorePermit>,
}

impl Playground {
    pub fn new(idle_limit: Duration) -> Playground {
        let shares = Shares::new(QUESTIONS_TOGETHER - 1);
        Playground { idle_limit, shares, admission: Mutex::new(()), loaded: Mutex::new(None) }
    }

    /// Unloads the model if it is on one of these GPUs, and returns once it has gone.
    pub async fn evict_from(&self, gpus: std::ops::Range<usize>) {
        let mut loaded = self.loaded.lock().await;
        if let Some(session) =
            loaded.take_if(|session| session.place.gpu.is_some_and(|gpu| gpus.contains(&gpu)))
        {
            session.end(msg!("playground-made-way")).await;
        }
    }

    /// Returns the GPU that a model is loaded on. While one is being loaded or unloaded, it returns
    /// `None`.
    pub fn gpu(&self) -> Option<usize> {
        self.loaded.try_lock().ok()?.as_ref().filter(|session| session.is_open())?.place.gpu
    }

    /// Unloads the model if it is one of this job's.
    pub async fn unload(&self, job: JobId) {
        if let Some(session) = self.loaded.lock().await.take_if(|session| session.model.0 == job) {
            session.end(msg!("playground-closed")).await;
        }
    }

    pub async fn close(&self) {
        if let Some(session) = self.loaded.lock().await.take() {
            session.end(msg!("playground-closed")).await;
        }
    }
}

/// Returns the bytes that a run's trainer has needed, as its latest events tell.
fn training_peak(run: &RunFolder) -> u64 {
    let peak = |line| match serde_json::from_str::<Record>(line).ok()?.event {
        Event::Step(step) => step.peak_memory_mib,
        _ => None,
    };
    crate::trainer::tail(&run.events(), 256 << 10).lines().rev().find_map(peak).unwrap_or(0) << 20
}

impl Queue {
    pub async fn ask(
        &self,
        user: &Principal,
        (job, checkpoint): (&Job, Option<CheckpointChoice>),
        mut question: Question,
    ) -> Result<Conversation, ServiceError> {
        let step = self.model_step(job, checkpoint)?;
        // A server with no accounts has nobody to share with.
        let share = match user.name {
            Some(_) => Some(self.playground.shares.acquire(user).await),
            None => None,
        };
        let _my_turn = self.playground.admission.lock().await;
        // A model may be unloaded just as it is asked, so there is one retry.
        for _ in 0..2 {
            let session = self.session_for(job, step).await?;
            match session.ask(question).await {
                Ok(answers) => {
                    return Ok(Conversation {
                        note: session.place.note.clone(),
                        device: session.place.device(),
                        answers,
                        warnings: Vec::new(),
                        _share: share,
                    });
                }
                Err(unasked) => question = unasked,
            }
        }
        Err(ServiceError::Unavailable(msg!("playground-closed")))
    }

    async fn session_for(
        &self,
        job: &Job,
        step: Option<u64>,
    ) -> Result<Arc<Session>, ServiceError> {
        let earlier = self.playground.loaded.lock().await.clone();
        if let Some(session) = earlier {
            if session.model == (job.id, step) && session.is_open() {
                return Ok(session);
            }
            session.end_when_idle().await;
        }
        self.hardware().await?;
        self.restrict_paths().await?;
        let mut loaded = self.playground.loaded.lock().await;
        let session = Session::start(
            (job.id, step),
            self.folder(job.id).path(),
            self.place_for(job).await?,
            self.playground.idle_limit,
        );
        Ok(Arc::clone(loaded.insert(session.map_err(ServiceError::Unavailable)?)))
    }

    /// Chooses a device on which the job's model is in no running job's way.
    pub(super) async fn place_for(&self, job: &Job) -> Result<Placement, ServiceError> {
        let gpus = self.current_hardware().await?.gpus;
        let running = self.store.queue_snapshot().await?.running;
        // Where training has changed it, the base model is loaded as a second copy.
        let copies = if job.params.tuning.changes_base() { 2 } else { 1 };
        let needed = match &job.summary {
            Some(summary) => copies * summary.model_bytes + WORKING_BYTES,
            // A checkpoint becomes a model by being loaded as it was in training.
            None => WORKING_BYTES.max(training_peak(&self.folder(job.id))),
        };
        let wants_gpu =
            !gpus.is_empty() && !matches!(job.params.device.choice(), Some(DeviceChoice::Cpu));
        let is_free = |&gpu: &usize| {
            running.iter().all(|job| !job.holds(gpu))
                && !gpus[gpu].lacks_kernels
                && gpus[gpu].free_mib() << 20 > needed
        };
        if let Some(gpu) = (0..gpus.len()).rev().find(is_free).filter(|_| wants_gpu) {
            let note =
                msg!("playground-on-gpu", device = format!("cuda:{gpu} ({})", gpus[gpu].name));
            return Ok(Placement { gpu: Some(gpu), shares_cores: false, note });
        }
        let free = gauges::memory().map_or(u64::MAX, gauges::Usage::free);
        if free < needed {
            return Err(ServiceError::Unavailable(msg!(
                "playground-no-memory",
                needed = bytes(needed),
                free = bytes(free)
            )));
        }
        let note = if wants_gpu { msg!("playground-gpu-taken") } else { msg!("playground-on-cpu") };
        Ok(Placement {
            gpu: None,
            shares_cores: running.iter().any(|job| job.request.pool.is_none()),
            note,
        })
    }
}
