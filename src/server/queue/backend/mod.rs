//! Where a job's trainers run. Whichever it is, they report through the run folder.

mod controller;
mod local;
mod slurm;

use nibble::protocol::{RunFolder, RunState, SlurmStatus};
use nibble::util::i18n::Message;

use crate::store::Job;
use crate::trainer::Poll;
pub use controller::Controller;
pub use local::Local;
pub use slurm::Slurm;

pub enum BackendError {
    /// The job fails.
    Refused(Message),
    /// It is worth asking again.
    Transient(SlurmStatus),
}

pub trait Backend: Sync {
    type Attempt: Attempt;

    /// Whether its jobs go on when the server shuts down.
    const OUTLIVES_SERVER: bool;

    /// Finds what is at work on the folder, or waiting to be.
    fn attach(
        &self,
        folder: &RunFolder,
        job: &Job,
    ) -> impl Future<Output = Result<Option<Self::Attempt>, BackendError>> + Send;

    /// Only when [`Self::attach`] has just found nothing.
    fn submit(
        &self,
        folder: &RunFolder,
        job: Job,
    ) -> impl Future<Output = Result<Self::Attempt, BackendError>> + Send;

    /// Why a job's trainers may keep ending without getting further.
    fn gave_up(&self) -> Message;
}

/// A job's time with its backend, from one submission to its end.
pub trait Attempt: Send {
    fn state(&self) -> &RunState;

    fn poll(&mut self) -> impl Future<Output = Poll> + Send;

    /// Asks for a checkpoint and an end, or with `at_once` just ends it. It is repeated until the end.
    fn stop(&mut self, at_once: bool) -> impl Future<Output = ()> + Send;
}
