//! Finds the jobs that read a file. One that an unfinished job will read is not deleted, and a stopped
//! or failed job counts, since it may be resumed.

use std::path::{Path, PathBuf};

use nibble::model::run_at_checkpoint;
use nibble::msg;
use nibble::params::DataSource;
use nibble::protocol::RunFolder;
use tokio::task::block_in_place;

use super::{Queue, format_ids};
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::store::{JobId, NO_OWNER};
use crate::uploads::{Upload, Uploads};

/// Each path that is in use, with its links resolved, and the jobs that use it.
pub struct PathsInUse(Vec<(PathBuf, Vec<JobId>)>);

/// Returns what a parameter's value names, without a source's options or a checkpoint's step.
fn on_disk(typed: &str) -> PathBuf {
    match run_at_checkpoint(DataSource::new(typed).path) {
        (run, Some(_)) => RunFolder::new(run).checkpoints(),
        (path, None) => path.into(),
    }
}

impl PathsInUse {
    fn resolving(paths: impl IntoIterator<Item = (String, Vec<JobId>)>) -> PathsInUse {
        let resolve = |(path, jobs): (String, _)| Some((on_disk(&path).canonicalize().ok()?, jobs));
        PathsInUse(block_in_place(|| paths.into_iter().filter_map(resolve).collect()))
    }

    pub fn jobs_using(&self, run: &RunFolder) -> Vec<JobId> {
        let own = run.path().canonicalize();
        self.jobs(|path| own.as_ref().is_ok_and(|own| path.starts_with(own)))
    }

    pub fn jobs(&self, is_wanted: impl Fn(&Path) -> bool) -> Vec<JobId> {
        let mut jobs = Vec::from_iter(
            self.0.iter().filter(|(path, _)| is_wanted(path)).flat_map(|(_, jobs)| jobs.clone()),
        );
        jobs.sort_unstable();
        jobs.dedup();
        jobs
    }

    pub fn jobs_reading(&self, upload: &Upload) -> Vec<JobId> {
        let own = Path::new(&upload.data_path).canonicalize();
        self.jobs(|path| own.as_ref().is_ok_and(|own| own.starts_with(path)))
    }
}

impl Queue {
    pub async fn paths_in_use(&self) -> Result<PathsInUse, ServiceError> {
        let paths = self.store.paths_in_use().await?.into_iter();
        Ok(PathsInUse::resolving(paths.map(|(path, jobs)| (path, jobs.0))))
    }

    /// Returns the paths that have `part` in them and that any job names, even one that has finished.
    pub async fn paths_named(&self, part: &str) -> Result<PathsInUse, ServiceError> {
        let paths = self.store.paths_named(part).await?.into_iter();
        Ok(PathsInUse::resolving(paths.map(|(path, jobs)| (path, jobs.0))))
    }

    pub async fn delete_upload(
        &self,
        uploads: &Uploads,
        id: &str,
        principal: &Principal,
    ) -> Result<(), ServiceError> {
        let upload = block_in_place(|| uploads.find(id))
            .ok_or(ServiceError::NotFound(msg!("dataset-not-found")))?;
        principal.must_own(self.store.upload_owners().await?.remove(id).unwrap_or(NO_OWNER))?;
        let _deletion = self.deletions.begin().await;
        match self.paths_in_use().await?.jobs_reading(&upload) {
            jobs if jobs.is_empty() => Ok(block_in_place(|| upload.delete())?),
            jobs => Err(ServiceError::Conflict(msg!(
                "dataset-in-use",
                name = upload.name,
                jobs = format_ids(jobs)
            ))),
        }
    }
}
