//! Decides whether `nibble train` may use a folder, and takes it for one job.

use anyhow::Result;
use nibble::model::{TensorFile, checkpoint_header};
use nibble::msg;
use nibble::params::{Params, ReaderVersion};
use nibble::protocol::{RunFolder, RunLock};
use nibble::util::i18n::Message;

pub struct Claim {
    pub lock: RunLock,
    /// The job that the folder held when the lock was taken.
    pub earlier: Option<Params>,
}

pub fn has_progress(folder: &RunFolder) -> bool {
    !folder.checkpoint_steps().is_empty() || folder.model().exists()
}

/// Returns the rules by which the folder's run reads its data, which are today's for a new run.
pub fn reader_version(folder: &RunFolder) -> Result<ReaderVersion, Message> {
    if let Some(summary) = folder.read_summary()? {
        return Ok(summary.reader_version.unwrap_or(ReaderVersion::V1));
    }
    let checkpoints = folder.checkpoint_steps().into_iter().map(|step| folder.checkpoint(step));
    Ok(checkpoint_header::reader_version(checkpoints).unwrap_or_default())
}

/// Returns the job that the folder holds. If `job.json` is truncated, a checkpoint's copy serves.
pub fn earlier_job(folder: &RunFolder) -> Result<Option<Params>, Message> {
    if folder.has_truncated_job() {
        // The oldest is asked first, because a later stage trains with parameters of its own.
        let recorded = folder.checkpoint_steps().into_iter().rev().find_map(|step| {
            let file = TensorFile::open(&folder.checkpoint(step)).ok()?;
            serde_json::from_value(checkpoint_header::read(&file)?["params"].take()).ok()
        });
        let has_nothing_to_lose = folder.events().exists() && !has_progress(folder);
        if recorded.is_some() || has_nothing_to_lose {
            return Ok(recorded);
        }
    }
    folder.read_job()
}

/// Locks the folder and writes `job.json`, unless that would spoil what the folder holds.
pub fn claim(folder: &RunFolder, params: &Params) -> Result<Claim> {
    // The first check keeps the lock file out of a folder that is refused. Only the second is
    // final, since another process may have taken the folder in between.
    check(folder, params)?;
    let lock = folder.acquire()?;
    let earlier = check(folder, params)?;
    if folder.read_summary()?.is_none() {
        folder.write_job(params)?;
        folder.clear_stop()?;
    } else if earlier
        .as_ref()
        .is_some_and(|earlier| !params.differences(earlier, |_| true).is_empty())
    {
        // The check has found that only the length of training differs.
        folder.extend(params)?;
        folder.clear_stop()?;
    } else if folder.has_truncated_job() {
        folder.write_job(params)?;
    }
    Ok(Claim { lock, earlier })
}

/// Refuses a folder that holds anything but this job's own run, and returns its earlier job.
fn check(folder: &RunFolder, params: &Params) -> Result<Option<Params>, Message> {
    let earlier = earlier_job(folder)?;
    let finished = folder.read_summary()?.is_some();
    // The trainer would replace `model/`, and it only ever writes one after a checkpoint.
    let would_lose_model = folder.model().exists() && !finished && !folder.checkpoints().exists();
    if would_lose_model && folder.has_truncated_summary() {
        return Err(msg!("run-summary-lost", path = folder.path()));
    }
    if would_lose_model || (earlier.is_none() && has_progress(folder)) {
        return Err(msg!("cli-folder-in-use", path = folder.path()));
    }
    if let Some(earlier) = earlier.as_ref().filter(|_| has_progress(folder)) {
        refuse_changes(params, earlier, finished)?;
    }
    Ok(earlier)
}

fn refuse_changes(params: &Params, earlier: &Params, finished: bool) -> Result<(), Message> {
    // No trainer will look at a finished run's data again, so there even a harmless change means
    // another job. It may only be made longer.
    if !finished {
        return params.check_resumes(earlier, false);
    }
    let changes = params.differences(earlier, |field| !field.is_length());
    if changes.is_empty() {
        Ok(())
    } else {
        Err(msg!("resume-settings-changed", changes = changes))
    }
}
