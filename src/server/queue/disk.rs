//! Measures the disk space that jobs take, and frees it.

use std::path::{Path, PathBuf};

use nibble::io::files::ignore_missing;
use nibble::msg;
use nibble::protocol::RunFolder;
use nibble::util::i18n::Message;
use tokio::fs::{remove_dir_all, remove_file};
use tokio::task::{block_in_place, spawn_blocking};

use super::deletions::Deletion;
use super::{Queue, format_ids};
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::store::{Job, JobId, Status};

fn bytes_under(folder: &Path) -> u64 {
    let files = walkdir::WalkDir::new(folder)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

/// Returns what a clean-up removes: the exports, and the checkpoints that are not kept.
fn spare_parts(run: &RunFolder) -> Vec<PathBuf> {
    let kept = Vec::from_iter(run.checkpoint_steps().into_iter().filter(|&step| run.is_kept(step)));
    if kept.is_empty() {
        return vec![run.checkpoints(), run.exports()];
    }
    let is_kept = |path: &PathBuf| {
        kept.iter().any(|&step| path.with_extension("") == run.snapshot(step).path())
    };
    let entries = std::fs::read_dir(run.checkpoints())
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    entries.filter(|path| !is_kept(path)).chain([run.exports()]).collect()
}

impl Queue {
    /// Stores a job's disk use. The figures are only a copy, so failing to store them is no
    /// failure.
    pub async fn measure_disk_use(&self, id: JobId, has_succeeded: bool) {
        let folder = self.folder(id);
        let measured = spawn_blocking(move || {
            let spare = spare_parts(&folder).into_iter().filter(|_| has_succeeded);
            (bytes_under(folder.path()), spare.map(|part| bytes_under(&part)).sum())
        });
        if let Ok((bytes, spare_bytes)) = measured.await {
            self.store.save_disk_use(id, bytes, spare_bytes).await.ok();
        }
    }

    /// Measures the jobs that come from a database which kept no sizes.
    pub(super) async fn measure_old_jobs(&self) -> Result<(), ServiceError> {
        for id in self.store.unmeasured().await? {
            self.measure_disk_use(id, self.store.status(id).await? == Some(Status::Succeeded))
                .await;
        }
        Ok(())
    }

    /// Refuses if a job needs anything in the folders. While the guard lives, no job can be
    /// submitted that would.
    pub(super) async fn lock_if_unused(
        &self,
        folders: &[PathBuf],
    ) -> Result<Deletion<'_>, ServiceError> {
        let guard = self.deletions.begin().await;
        let own =
            block_in_place(|| Vec::from_iter(folders.iter().flat_map(|own| own.canonicalize())));
        if own.is_empty() {
            return Ok(guard);
        }
        match self.paths_in_use().await?.jobs(|path| own.iter().any(|own| path.starts_with(own))) {
            jobs if jobs.is_empty() => Ok(guard),
            jobs => Err(ServiceError::Conflict(msg!("job-in-use", jobs = format_ids(jobs)))),
        }
    }

    /// Removes what a job that has succeeded no longer needs: checkpoints that are not kept, and exports,
    /// which can be made again. Returns the bytes that this has freed.
    pub async fn clean(&self, id: JobId) -> Result<u64, ServiceError> {
        if self.store.status(id).await? != Some(Status::Succeeded) {
            return Err(ServiceError::Conflict(msg!("job-not-cleanable")));
        }
        let parts = block_in_place(|| spare_parts(&self.folder(id)));
        let deletion = self.lock_if_unused(&parts).await?;
        self.refuse_while_working(id)?;
        let freed = block_in_place(|| parts.iter().map(|part| bytes_under(part)).sum());
        for part in parts {
            ignore_missing(if part.is_file() {
                remove_file(part).await
            } else {
                remove_dir_all(part).await
            })?;
        }
        drop(deletion);
        self.measure_disk_use(id, true).await;
        Ok(freed)
    }

    /// Cleans every job that the principal may change. Returns the bytes freed, and each job that was
    /// left as it is, with the reason.
    pub async fn clean_all(
        &self,
        principal: &Principal,
    ) -> Result<(u64, Vec<(JobId, Message)>), ServiceError> {
        let mut freed = 0;
        let mut left = Vec::new();
        for id in self.store.cleanable((!principal.is_admin).then_some(principal.id)).await? {
            match self.clean(id).await {
                Err(ServiceError::Conflict(reason)) => left.push((id, reason)),
                cleaned => freed += cleaned?,
            }
        }
        Ok((freed, left))
    }

    pub async fn delete(&self, job: &Job) -> Result<(), ServiceError> {
        let folder = self.folder(job.id);
        let _deletion = self.lock_if_unused(&[folder.path().to_owned()]).await?;
        self.refuse_while_working(job.id)?;
        if !self.store.delete(job.id).await? {
            return self.job_after_change(job.id, false, msg!("job-not-deletable")).await.map(drop);
        }
        self.announce_end();
        Ok(ignore_missing(remove_dir_all(folder.path()).await)?)
    }
}
