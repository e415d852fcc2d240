//! `nibble-trainer run`: one process's time on a run folder, from taking it to saying how it ended.

use std::sync::Arc;

use anyhow::Result;
use nibble::msg;
use nibble::params::Params;
use nibble::protocol::{Event, Hardware, Launch, RunFolder, exit};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};

use crate::commands::job;
use crate::parity;
use crate::runtime::context::Context;
use crate::runtime::distributed::{self, ProcessGroup};
use crate::runtime::reporter::Reporter;
use crate::runtime::{failure, hardware};

pub fn run(folder: RunFolder) -> Result<u8> {
    let log =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_level(false);
    log.log_internal_errors(false).init();
    match Launch::from_env()? {
        Some(launch) if launch.rank > 0 => end_at_once(follow(folder, &launch)?),
        launch => lead(folder, launch),
    }
}

/// A process group's threads are still running, and exit handlers would pull libtorch from under them.
fn end_at_once(code: u8) -> ! {
    signal_hook::low_level::exit(code.into())
}

/// Slurm gives notice of a time limit by SIGUSR1.
fn stop_on_signals(reporter: &Reporter) -> std::io::Result<()> {
    let register =
        |signal| signal_hook::flag::register(signal, Arc::clone(&reporter.stop)).map(drop);
    [SIGINT, SIGTERM, SIGUSR1].into_iter().try_for_each(register)
}

fn lead(folder: RunFolder, given: Option<Launch>) -> Result<u8> {
    let mut params =
        folder.read_job()?.ok_or_else(|| msg!("run-not-found", path = folder.path()))?;
    let Some(_lock) = folder.lock()? else {
        tracing::warn!("{}", msg!("run-busy", path = folder.path()));
        return Ok(exit::BUSY);
    };
    let reporter = Reporter::open(folder)?;
    stop_on_signals(&reporter)?;
    reporter.emit(Event::Started { pid: std::process::id() })?;

    let (folder, asked) = (&reporter.folder, params.device.num_processes as usize);
    let launch = given.clone().or_else(|| (asked > 1).then(|| Launch::of_own(asked)));
    let outcome = failure::catching_panics(|| {
        if folder.read_summary()?.is_some() {
            return Ok(());
        }
        distributed::take_own_threads(launch.as_ref());
        // A launcher's ranks take the cards by their local rank, so only a process that has no launcher chooses.
        let hardware =
            if given.is_some() { hardware::probe() } else { hardware::probe_for(&params.device) };
        let Some(launch) = &launch else {
            return train(
                &params,
                &hardware,
                hardware.choose(&params.device)?,
                &ProcessGroup::alone(),
                &reporter,
            );
        };
        params.device.num_processes = launch.size as u32;
        if given.is_none() {
            if let Some(first) = hardware.choose_for(&params.device, launch.size)? {
                params.device.device = format!("cuda:{first}");
            }
            distributed::start_followers(launch, folder)?;
        } else if launch.size != asked && folder.checkpoint_steps().is_empty() {
            folder.write_job(&params)?;
        }
        let (process_group, gpu) = distributed::lead(launch, folder, &params, &hardware)?;
        train(&params, &hardware, gpu, &process_group, &reporter)
    });
    let (event, code) = match outcome.map_err(|error| failure::explain(&error, folder.path())) {
        Ok(()) => (Event::Finished, 0),
        Err(message) if message == crate::runtime::reporter::stop_request() => (Event::Stopped, 0),
        // No outcome, as when it is the leader that dies: the job is to go on.
        Err(message) if message == failure::rank_lost() => {
            (Event::Warning { message }, exit::RANK_LOST)
        }
        Err(message) => (Event::Failed { message: message.clone() }, failure::exit_code(&message)),
    };
    reporter.emit(event)?;
    reporter.sync()?;
    if launch.is_some() {
        folder.remove_meetings(None);
        end_at_once(code);
    }
    Ok(code)
}

/// It leaves reporting a failure to the leader, which a launcher would kill for a follower's bad exit.
fn follow(folder: RunFolder, launch: &Launch) -> Result<u8> {
    let reporter = Reporter::silent(folder);
    stop_on_signals(&reporter)?;
    if reporter.folder.read_summary()?.is_some() {
        return Ok(0);
    }
    distributed::take_own_threads(Some(launch));
    let hardware = hardware::probe();
    let (outcome, leader_knows) = match distributed::follow(launch, &reporter.folder, &hardware) {
        Ok((params, process_group, gpu)) => {
            (train(&params, &hardware, gpu, &process_group, &reporter), process_group.has_parted())
        }
        Err(error) if failure::is_interruption(&error) => (Err(error), false),
        Err(error) => (Err(error), true),
    };
    let message = outcome.err().map(|error| failure::explain(&error, reporter.folder.path()));
    if let Some(message) =
        message.filter(|message| *message != crate::runtime::reporter::stop_request())
    {
        tracing::warn!("rank {}: {message}", launch.rank);
    }
    Ok(if leader_knows { 0 } else { exit::RANK_LOST })
}

fn train(
    params: &Params,
    hardware: &Hardware,
    gpu: Option<usize>,
    process_group: &ProcessGroup,
    reporter: &Reporter,
) -> Result<()> {
    let outcome = failure::catching_panics(|| {
        let own_part = Hardware {
            memory_mib: hardware.memory_mib / process_group.local_size as u64,
            ..hardware.clone()
        };
        let (context, warnings) = parity::choose(Context::new(&own_part, gpu))?;
        warnings.into_iter().try_for_each(|warning| reporter.warn(warning))?;
        job::run(params, context, hardware.describe(gpu), process_group, reporter)
    });
    outcome
        .inspect_err(|error| process_group.abandon(failure::explain(error, reporter.folder.path())))
}
