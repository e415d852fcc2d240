//! Trainers on a Slurm cluster. A job is known there by a name that follows from its folder, so nothing has to be stored
//! to find it again; and Slurm soon forgets a job, so the folder alone says how it ended.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use nibble::io::files::{hex, unwritable};
use nibble::msg;
use nibble::params::Params;
use nibble::protocol::cluster::Profile;
use nibble::protocol::{
    Event, EventReader, EventWriter, Outcome, RunFolder, RunState, SlurmStatus,
};
use nibble::util::i18n::{ErrorKind, Message};
use sha2::{Digest, Sha256};
use tokio::process::Command;
use tokio::task::block_in_place;

use super::controller::{Complaint, Controller, LISTING_INTERVAL, Listed, Trouble, program, run};
use super::{Attempt, Backend, BackendError};
use crate::queue::Queue;
use crate::store::Job;
use crate::trainer::{self, Poll};

/// The same for every job. What a user typed reaches the trainer in `job.json` alone.
const SCRIPT: &str = r#"#!/bin/sh
echo "Slurm job $SLURM_JOB_ID on $SLURM_JOB_NODELIST"
exec srun --kill-on-bad-exit=1 --wait=0 --export=ALL "$NIBBLE_TRAINER" run "$NIBBLE_RUN"
"#;

pub struct Slurm<'a>(pub &'a Queue);

pub struct Submission<'a> {
    controller: &'a Controller,
    folder: RunFolder,
    name: String,
    id: u64,
    /// An earlier listing may lack it.
    known_since: Instant,
    events: EventReader,
    state: RunState,
    /// When Slurm was first seen to be done with it.
    ended_at: Option<Instant>,
    stop_sent_at: Option<Instant>,
}

/// The folder with its links resolved, and the job's name. Servers that share a cluster cannot share a folder of runs.
fn identify(folder: &RunFolder) -> Result<(PathBuf, String), BackendError> {
    let (runs, id) = (
        folder.path().parent().unwrap_or(folder.path()),
        folder.path().file_name().unwrap_or_default(),
    );
    // The shared file system may not be mounted yet.
    let resolved = fs::create_dir_all(runs).and_then(|()| runs.canonicalize());
    let runs = resolved.map_err(|error| passing(format!("{}: {error}", runs.display())))?;
    let digest = hex(Sha256::new().chain_update(runs.as_os_str().as_encoded_bytes()));
    Ok((runs.join(id), format!("nibble-{}-{}", id.display(), &digest[..8])))
}

fn sbatch(profile: &Profile, name: &str) -> Command {
    let number = |number: Option<std::num::NonZeroU32>, unit: &str| {
        number.map(|number| format!("{number}{unit}"))
    };
    let settings = [
        ("partition", profile.partition.clone()),
        ("account", profile.account.clone()),
        ("gres", (profile.gpus > 0).then(|| format!("gpu:{}", profile.gpus))),
        ("cpus-per-task", number(profile.cpus, "")),
        ("mem", number(profile.memory_gib, "G")),
        ("time", number(profile.time_limit_minutes, "")),
        ("nodes", Some(profile.nodes.to_string())),
        ("ntasks-per-node", Some(profile.processes_per_node().to_string())),
        ("signal", Some(format!("USR1@{}", profile.grace_seconds))),
        ("job-name", Some(name.to_owned())),
    ];
    let mut command = program("sbatch");
    // First, so that Nibble's own win.
    command.arg("--requeue").args(&profile.options);
    command.args(
        settings.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))),
    );
    // Should a submission that seemed lost arrive after all, the two never run together.
    command.args([
        "--dependency=singleton",
        "--parsable",
        "--export=ALL",
        "--output=train.log",
        "--open-mode=append",
    ]);
    // srun does not take it from sbatch in every release.
    command.envs(number(profile.cpus, "").map(|count| ("SRUN_CPUS_PER_TASK", count)));
    command.envs(trainer::variables());
    command
}

fn passing(reason: String) -> BackendError {
    BackendError::Transient(SlurmStatus { reason: Some(reason), ..SlurmStatus::default() })
}

fn refused(complaint: Complaint) -> BackendError {
    BackendError::Refused(msg!("slurm-refused", detail = complaint.text))
}

impl<'a> Slurm<'a> {
    fn submission(&self, folder: &RunFolder, name: String, id: u64) -> Submission<'a> {
        let mut submission = Submission {
            controller: &self.0.slurm,
            folder: folder.clone(),
            name,
            id,
            known_since: Instant::now(),
            events: EventReader::new(folder.events(), 0),
            state: RunState::default(),
            ended_at: None,
            stop_sent_at: None,
        };
        block_in_place(|| submission.read_events());
        submission
    }

    fn prepare(
        &self,
        folder: &RunFolder,
        job_name: &str,
        mut params: Params,
    ) -> Result<Command, Message> {
        let (cluster, name) =
            (&self.0.cluster, params.job.slurm_profile.clone().unwrap_or_default());
        let profile = cluster
            .profile(Some(&name))
            .filter(|profile| profile.processes() == params.device.num_processes);
        let profile = profile.ok_or_else(|| msg!("slurm-profile-changed", name = &name))?;
        if params.device.device == "auto" {
            params.device.device = if profile.gpus > 0 { "cuda" } else { "cpu" }.into();
        }
        folder.write_job(&params)?;
        let RunState { outcome, progress, .. } = trainer::read_state(folder);
        let submitted = || EventWriter::open(&folder.events())?.append(Event::Submitted);
        let marked =
            if outcome.is_some() || progress.phase.is_some() { submitted() } else { Ok(()) };
        marked
            .and_then(|()| folder.clear_stop())
            .map_err(|error| unwritable(folder.path(), error))?;
        let mut command = sbatch(profile, job_name);
        command.current_dir(folder.path()).env("NIBBLE_RUN", folder.path());
        command.env("NIBBLE_TRAINER", cluster.trainer.clone().unwrap_or_else(trainer::program));
        Ok(command)
    }
}

impl<'a> Backend for Slurm<'a> {
    type Attempt = Submission<'a>;

    const OUTLIVES_SERVER: bool = true;

    async fn attach(
        &self,
        folder: &RunFolder,
        job: &Job,
    ) -> Result<Option<Submission<'a>>, BackendError> {
        let (path, name) = block_in_place(|| identify(folder))?;
        // A folder that was never made was never submitted.
        if matches!(path.try_exists(), Ok(false)) {
            return Ok(None);
        }
        let listed = self.0.slurm.jobs_named(&name, Instant::now()).await.map_err(|complaint| {
            match complaint.kind {
                Trouble::NoProgram => refused(complaint),
                _ => passing(complaint.text),
            }
        })?;
        // One that was cancelled while there was no server is followed to that end.
        let followed = job
            .state
            .progress
            .slurm
            .as_ref()
            .filter(|_| job.state.outcome.is_none())
            .and_then(|own| own.job_id);
        let is_current = |listed: &&Listed| {
            !listed.has_ended() || (listed.state == "CANCELLED" && Some(listed.id) == followed)
        };
        Ok(listed.iter().find(is_current).map(|listed| self.submission(folder, name, listed.id)))
    }

    async fn submit(&self, folder: &RunFolder, job: Job) -> Result<Submission<'a>, BackendError> {
        let (path, name) = block_in_place(|| identify(folder))?;
        let prepared = block_in_place(|| self.prepare(&RunFolder::new(path), &name, job.params));
        let printed = run(&mut prepared.map_err(BackendError::Refused)?, SCRIPT).await.map_err(
            |complaint| match complaint.kind {
                Trouble::Transient => passing(complaint.text),
                _ => refused(complaint),
            },
        )?;
        let id = printed.lines().find_map(|line| line.trim().split(';').next()?.parse().ok());
        // With no number, it was taken all the same, and will be found by its name.
        Ok(self.submission(folder, name, id.ok_or_else(|| passing(printed))?))
    }

    fn gave_up(&self) -> Message {
        msg!("trainer-slurm-no-progress").with_kind(ErrorKind::Unavailable)
    }
}

impl Submission<'_> {
    fn read_events(&mut self) -> bool {
        self.events.drain().map(|record| self.state.apply(record)).count() > 0
    }

    async fn scancel(id: u64, options: &[&str]) {
        if let Err(complaint) = run(program("scancel").args(options).arg(id.to_string()), "").await
        {
            tracing::warn!("{}", complaint.text);
        }
    }

    /// `listed` is `None` once Slurm has forgotten it.
    fn ending(&mut self, listed: Option<&Listed>) -> Option<Poll> {
        // A shared file system can be late with the trainer's last words.
        let has_waited =
            self.ended_at.get_or_insert_with(Instant::now).elapsed() > LISTING_INTERVAL;
        Some(match (self.state.outcome.clone(), listed.map(|job| &*job.state)) {
            (Some(outcome @ (Outcome::Finished | Outcome::Failed(_))), _) => Poll::Ended(outcome),
            (_, Some("CANCELLED")) => Poll::Ended(Outcome::Stopped),
            // By a time limit or pre-emption, unless the supervisor knows better.
            (Some(Outcome::Stopped), _) => Poll::Died,
            (None, _) if !has_waited => return None,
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
}

impl Attempt for Submission<'_> {
    fn state(&self) -> &RunState {
        &self.state
    }

    async fn poll(&mut self) -> Poll {
        // Asked before the events are read, so that a trainer's last words are never missed.
        let jobs = self.controller.jobs_named(&self.name, self.known_since).await;
        let has_news = self.read_events();
        let (state, reason) = match jobs {
            Err(complaint) => (None, Some(complaint.text)),
            Ok(jobs) => {
                for twin in jobs.iter().filter(|job| job.id != self.id && !job.has_ended()) {
                    Submission::scancel(twin.id, &[]).await;
                    self.known_since = Instant::now();
                }
                match jobs.iter().find(|job| job.id == self.id) {
                    Some(job) if !job.has_ended() => {
                        self.ended_at = None;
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
        if has_news || earlier != status { Poll::Changed } else { Poll::Unchanged }
    }

    async fn stop(&mut self, _at_once: bool) {
        if self.ended_at.is_some()
            || self.stop_sent_at.is_some_and(|at| at.elapsed() < LISTING_INTERVAL)
        {
            return;
        }
        self.stop_sent_at = Some(Instant::now());
        self.folder.request_stop().ok();
        match self.state.progress.slurm.as_ref().and_then(|status| status.state.as_deref()) {
            // A node may see the file a minute late.
            Some("RUNNING") => Submission::scancel(self.id, &["--signal=USR1"]).await,
            Some(_) => Submission::scancel(self.id, &[]).await,
            None => {}
        }
    }
}
