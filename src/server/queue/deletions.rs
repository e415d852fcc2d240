//! Keeps the deletion of uploads and results apart from the work that is about to rely on them.
//!
//! The lock is only ever held briefly. A waiting deletion blocks every later holder, so a job's
//! check runs without it, and the job's inputs are looked for again before the job is stored.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use nibble::model::run_at_checkpoint;
use nibble::msg;
use nibble::params::Params;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::task::block_in_place;

use crate::error::ServiceError;

#[derive(Default)]
pub struct Deletions {
    lock: RwLock<()>,
    finished: AtomicU64,
}

/// While this lives, its holder may delete files.
pub struct Deletion<'a> {
    finished: &'a AtomicU64,
    _guard: RwLockWriteGuard<'a, ()>,
}

impl Drop for Deletion<'_> {
    fn drop(&mut self) {
        self.finished.fetch_add(1, Ordering::SeqCst);
    }
}

/// Returns each field that names a path which does not exist, with that path.
pub fn missing_inputs(job: &Params) -> impl Iterator<Item = (&'static str, &Path)> {
    let data =
        [("data_path", Some(&job.data.data_path)), ("valid_path", job.data.valid_path.as_ref())];
    let data = data.into_iter().flat_map(|(field, paths)| {
        paths
            .into_iter()
            .flat_map(|paths| paths.sources())
            .map(move |source| (field, Some(source.path)))
    });
    let models = [
        ("init_from", job.tuning.init_from.as_deref().map(|typed| run_at_checkpoint(typed).0)),
        ("model", Some(&*job.job.model)),
        ("tokenizer", job.tokenizer.tokenizer.as_deref()),
        ("teacher_model", job.distillation.teacher_model.as_deref()),
    ];
    let rewards = job.grpo.reward.0.iter().map(|typed| ("reward", Some(typed.as_str())));
    let paths = data
        .chain(models)
        .chain(rewards)
        .filter_map(|(field, path)| Some((field, Path::new(path?))));
    paths.filter(|(_, path)| path.is_absolute() && !path.exists())
}

impl Deletions {
    pub(super) async fn begin(&self) -> Deletion<'_> {
        Deletion { _guard: self.lock.write().await, finished: &self.finished }
    }

    /// Counts the deletions that have finished.
    pub(super) fn count(&self) -> u64 {
        self.finished.load(Ordering::SeqCst)
    }

    /// Keeps anything from being deleted while the guard lives.
    pub async fn hold(&self) -> RwLockReadGuard<'_, ()> {
        self.lock.read().await
    }

    /// Does what `hold` does, but fails if an input of these jobs was deleted after `count` had
    /// returned `before_check`.
    pub(super) async fn hold_inputs<'a>(
        &self,
        before_check: u64,
        jobs: impl IntoIterator<Item = &'a Params>,
    ) -> Result<RwLockReadGuard<'_, ()>, ServiceError> {
        let guard = self.hold().await;
        if self.count() != before_check
            && let Some((field, path)) =
                block_in_place(|| jobs.into_iter().flat_map(missing_inputs).next())
        {
            return Err(ServiceError::at(field, msg!("deleted-during-check", path = path)));
        }
        Ok(guard)
    }
}
