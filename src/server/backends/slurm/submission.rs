//! Follows one submitted Slurm job to its end, and cancels it on request.

use std::path::Path;
use std::time::Instant;

use futures_util::future::BoxFuture;
use nibble::msg;
use nibble::protocol::{EventReader, Outcome, RunFolder, RunState, SlurmStatus};
use nibble::util::i18n::ErrorKind;
use tokio::task::block_in_place;

use super::commands::{JobKey, LISTING_INTERVAL, SlurmJob, find_jobs, scancel};
use crate::backends::Attempt;
use crate::trainer::{self, Poll};

pub struct Submission {
    folder: RunFolder,
    key: JobKey,
    id: u64,
    /// This is the job as the latest listing has it, if Slurm answered and the job has not ended.
    listed: Option<SlurmJob>,
    /// A listing from before this time may lack the job.
    known_since: Instant,
    events: EventReader,
    state: RunState,
    /// This is when Slurm was first seen to be done with the job.
    ended_at: Option<Instant>,
    stop_sent_at: Option<Instant>,
}

impl Attempt for Submission {
    fn state(&self) -> &RunState {
        &self.state
    }

    fn poll(&mut self) -> BoxFuture<'_, Poll> {
        Box::pin(self.refresh())
    }

    fn cancel(&mut self, _force: bool) -> BoxFuture<'_, ()> {
        Box::pin(self.request_stop())
    }
}

impl Submission {
    pub fn follow(folder: &RunFolder, key: JobKey, id: u64) -> Box<dyn Attempt> {
        let mut submission = Submission {
            folder: folder.clone(),
            key,
            listed: None,
            id,
            known_since: Instant::now(),
            events: EventReader::new(folder.events(), 0),
            state: RunState::default(),
            ended_at: None,
            stop_sent_at: None,
        };
        block_in_place(|| submission.read_events());
        Box::new(submission)
    }

    /// Returns whether there were new events.
    fn read_events(&mut self) -> bool {
        self.events.drain().map(|record| self.state.apply(record)).count() > 0
    }

    /// Decides how a job that Slurm is done with has ended, or returns `None` to wait for more
    /// events. `listed` is `None` once Slurm has forgotten the job.
    fn ending(&mut self, listed: Option<&SlurmJob>) -> Option<Poll> {
        // A shared file system can be late with the trainer's last events.
        let has_waited =
            self.ended_at.get_or_insert_with(Instant::now).elapsed() > LISTING_INTERVAL;
        Some(match (self.state.outcome.clone(), listed.map(|job| &*job.state)) {
            (Some(outcome @ (Outcome::Finished | Outcome::Failed(_))), _) => Poll::Ended(outcome),
            (_, Some("CANCELLED")) => Poll::Ended(Outcome::Stopped),
            // A time limit or pre-emption stopped it, unless the supervisor knows better.
            (Some(Outcome::Stopped), _) => Poll::Died,
            (None, _) if !has_waited => return None,
            // If the folder of all runs is gone too, its file system is only not mounted.
            (None, _)
                if self.folder.has_vanished(self.state.progress.phase.is_some())
                    && self.folder.path().parent().is_some_and(Path::exists) =>
            {
                Poll::Ended(Outcome::Failed(self.folder.vanished_error()))
            }
            (None, Some("FAILED"))
                if self.state.progress.phase.is_none() && self.stop_sent_at.is_none() =>
            {
                let detail = trainer::tail(&self.folder.log(), 400).trim().to_owned();
                Poll::Ended(Outcome::Failed(
                    msg!("trainer-slurm-cannot-start", detail = detail)
                        .with_kind(ErrorKind::Unavailable),
                ))
            }
            (None, _) => Poll::Died,
        })
    }

    async fn refresh(&mut self) -> Poll {
        // Slurm is asked before the events are read, so that the last events are never missed.
        let jobs = find_jobs(&self.key, self.known_since).await;
        self.listed = None;
        let has_new_events = self.read_events();
        let (state, reason) = match jobs {
            Err(error) => (None, Some(error.text)),
            Ok(jobs) => {
                for duplicate in jobs.iter().filter(|job| job.id != self.id && !job.has_ended()) {
                    scancel(duplicate, &[]).await;
                    self.known_since = Instant::now();
                }
                match jobs.iter().find(|job| job.id == self.id) {
                    Some(job) if !job.has_ended() => {
                        self.ended_at = None;
                        self.listed = Some(job.clone());
                        (
                            Some(job.state.clone()),
                            Some(job.reason.clone()).filter(|reason| reason != "None"),
                        )
                    }
                    ended => return self.ending(ended).unwrap_or(Poll::Unchanged),
                }
            }
        };
        let status = Some(SlurmStatus { job_id: Some(self.id), state, reason });
        let earlier = std::mem::replace(&mut self.state.progress.slurm, status.clone());
        if has_new_events || earlier != status { Poll::Changed } else { Poll::Unchanged }
    }

    async fn request_stop(&mut self) {
        if self.ended_at.is_some()
            || self.stop_sent_at.is_some_and(|at| at.elapsed() < LISTING_INTERVAL)
        {
            return;
        }
        self.stop_sent_at = Some(Instant::now());
        self.folder.request_stop().ok();
        match &self.listed {
            // A node may see the stop file a minute late.
            Some(job) if job.state == "RUNNING" => scancel(job, &["--signal=USR1"]).await,
            Some(job) => scancel(job, &[]).await,
            None => {}
        }
    }
}
