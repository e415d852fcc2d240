//! Makes a result out of an unfinished run's newest checkpoint.
//!
//! The job resumes in a temporary copy of its folder, and ends there without taking a step. So every
//! task writes its result in its usual way, and the run itself can still be resumed.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::Result;
use nibble::io::files::{ignore_missing, unwritable};
use nibble::msg;
use nibble::protocol::{RunFolder, Summary};
use walkdir::WalkDir;

use crate::artifact::trained_model::TrainedModel;
use crate::commands::job;
use crate::export::Scratch;
use crate::runtime::context::Context;
use crate::runtime::distributed::ProcessGroup;
use crate::runtime::reporter::Reporter;
use crate::runtime::stdout::warn;

pub struct Snapshot(Scratch);

impl Snapshot {
    /// Returns `None` unless `path` is a run that has a checkpoint and no result.
    pub fn of_unfinished(
        path: &Path,
        context: Context,
        device_name: String,
    ) -> Result<Option<Snapshot>> {
        let run = RunFolder::new(path);
        if run.checkpoint_steps().is_empty() || run.read_summary()?.is_some() {
            return Ok(None);
        }
        let Some(params) = run.read_job()? else { return Ok(None) };
        let scratch = Scratch::new(path).map_err(|error| unwritable(path, error))?;
        let copy = RunFolder::new(scratch.staging());
        link_progress(&run, &copy).map_err(|error| unwritable(path, error))?;
        copy.write_job(&params)?;
        run.read_template_time().iter().try_for_each(|time| copy.write_template_time(time))?;

        let mut reporter = Reporter::silent(copy);
        reporter.ends_at_checkpoint = true;
        job::run(&params, context, device_name, &ProcessGroup::single_process(), &reporter)?;
        // A run that stopped before its last stage would count the steps that it never took.
        let copy = &reporter.folder;
        let step = copy.checkpoint_steps().first().copied().unwrap_or_default();
        copy.write_summary(&Summary { steps: step, ..copy.read_summary()?.unwrap_or_default() })?;
        warn(msg!("run-unfinished-used", path = path, step = step))?;
        Ok(Some(Snapshot(scratch)))
    }

    pub fn model(&self) -> Result<TrainedModel> {
        TrainedModel::open(&self.0.staging())
    }
}

/// Hard-links the checkpoints and the events. A trainer replaces a checkpoint and never rewrites one,
/// so the links stay whole even if the run is still going.
fn link_progress(run: &RunFolder, copy: &RunFolder) -> io::Result<()> {
    let files = WalkDir::new(run.checkpoints()).into_iter().flatten();
    let files = files.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path());
    for file in files.chain([run.events()]) {
        let link = copy.path().join(file.strip_prefix(run.path()).expect("it is in the run"));
        fs::create_dir_all(link.parent().expect("it is in the copy"))?;
        ignore_missing(fs::hard_link(&file, link))?;
    }
    Ok(())
}
