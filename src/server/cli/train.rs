//! `nibble train` runs one job in the foreground, with no server.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use nibble::msg;
use nibble::params::{MixedPrecision, Params, Request};
use nibble::plan::preflight;
use nibble::protocol::{Launch, Outcome, RunFolder, RunState};
use nibble::util::i18n::{ErrorKind, Lang, Message, list};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use super::flags::ParameterFlags;
use super::progress::ProgressDisplay;
use crate::job_file;
use crate::trainer::{self, Attempt, Poll, bind_to_this_process};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub fn run(
    job_file: Option<&Path>,
    output_dir: &Path,
    flags: ParameterFlags,
    lang: Lang,
) -> Result<u8> {
    let folder = RunFolder::new(output_dir);
    let earlier = folder.read_job()?;
    let request = match (job_file, &earlier) {
        (Some(path), _) => job_file::read(path)?,
        (None, Some(earlier)) if flags.is_empty() || has_progress(&folder) => {
            Request::inheriting(earlier.values())
        }
        (None, _) => Request::default(),
    };
    let launch = Launch::from_env()?;
    // A launcher's world size overrides `num_processes`.
    let count =
        launch.as_ref().map(|launch| ("num_processes".to_owned(), launch.world_size.into()));
    let mut checked = preflight::check(flags.apply_to(request)?.with(count), None, &|| Ok(()))?;
    if launch.is_some_and(|launch| launch.rank > 0) {
        // Rank 0 reports for all, and hands them the job.
        return Err(
            trainer::cannot_start(trainer::command().arg("run").arg(output_dir).exec()).into()
        );
    }
    // A run keeps the precision that it began with, also one from when `no` was the default.
    if let Some(earlier) = earlier.as_ref().filter(|_| has_progress(&folder))
        && checked.params.device.mixed_precision == MixedPrecision::Auto
    {
        checked.params.device.mixed_precision = earlier.device.mixed_precision;
    }
    let mut display = ProgressDisplay::new(lang);
    checked.warnings.iter().for_each(|warning| display.warn(&warning.message));
    claim(&folder, &checked.params, earlier.as_ref())?;

    if folder.read_summary()?.is_some() {
        eprintln!("{}", msg!("cli-already-finished", path = output_dir).render(lang));
    } else {
        let (outcome, state) = train(&folder, &mut display)?;
        display.finish(&state);
        match outcome {
            Outcome::Finished => {
                eprintln!("{}", msg!("cli-finished", path = folder.model().as_path()).render(lang))
            }
            Outcome::Stopped => {
                return Err(msg!("cli-stopped").with_kind(ErrorKind::Failed).into());
            }
            Outcome::Failed(message) => {
                // A refused resume must leave the run as it can be resumed.
                if let Some(earlier) = earlier.filter(|_| message.key.starts_with("resume-")) {
                    folder.write_job(&earlier)?;
                }
                return Err(message.into());
            }
        }
    }
    super::print_json(&folder.read_summary()?).map(|()| 0)
}

fn has_progress(folder: &RunFolder) -> bool {
    !folder.checkpoint_steps().is_empty() || folder.model().exists()
}

/// Writes `job.json`, unless that would spoil what the folder holds.
fn claim(folder: &RunFolder, params: &Params, earlier: Option<&Params>) -> Result<()> {
    let finished = folder.read_summary()?.is_some();
    // The trainer would replace `model/`, and it only ever writes one after a checkpoint.
    if (earlier.is_none() && has_progress(folder))
        || (folder.model().exists() && !finished && !folder.checkpoints().exists())
    {
        return Err(msg!("cli-folder-in-use", path = folder.path()).into());
    }
    if let Some(earlier) = earlier.filter(|_| has_progress(folder)) {
        refuse_changes(params, earlier, finished)?;
    }
    if earlier.is_some() && folder.lock()?.is_none() {
        return Err(msg!("run-busy", path = folder.path()).into());
    }
    if !finished {
        folder.write_job(params)?;
        folder.clear_stop()?;
    }
    Ok(())
}

fn refuse_changes(params: &Params, earlier: &Params, finished: bool) -> Result<(), Message> {
    // No trainer will look at a finished run's data again, so there even a harmless change means
    // another job.
    let changes = if finished {
        params.differences(earlier, |_| true)
    } else {
        params.changes_since(earlier)
    };
    if changes.is_empty() {
        Ok(())
    } else {
        Err(msg!("resume-settings-changed", changes = list(changes)))
    }
}

fn train(folder: &RunFolder, display: &mut ProgressDisplay) -> Result<(Outcome, RunState)> {
    let interrupted = Arc::new(AtomicBool::new(false));
    // A second Ctrl-C ends this process at once, and the trainer with it.
    signal_hook::flag::register_conditional_shutdown(SIGINT, 1, Arc::clone(&interrupted))?;
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGUSR1] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let mut attempt = Attempt::start(folder, |command| {
        bind_to_this_process(command);
    })?;
    let mut stopping = false;
    loop {
        match attempt.poll() {
            Poll::Unchanged => {}
            Poll::Changed => display.show(&attempt.state),
            Poll::Ended(outcome) => return Ok((outcome, attempt.state)),
            Poll::Died => {
                return Ok((
                    Outcome::Failed(msg!("trainer-killed").with_kind(ErrorKind::Unavailable)),
                    attempt.state,
                ));
            }
        }
        if interrupted.load(Ordering::Relaxed) && !std::mem::replace(&mut stopping, true) {
            folder.request_stop()?;
            display.say(&msg!("cli-stopping"));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}
