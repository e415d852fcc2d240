//! Reserves disk space for the writes that get a server out of a full disk: starting, logging in
//! and deleting.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use sqlx::migrate::MigrateError;

use super::Store;

const BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct Reserve(PathBuf);

pub fn is_disk_full(error: &sqlx::Error) -> bool {
    // The codes are SQLITE_FULL, and SQLITE_IOERR_SHMSIZE for the write-ahead log's index.
    const CODES: [&str; 2] = ["13", "4874"];
    match error {
        sqlx::Error::Database(error) => error.code().is_some_and(|code| CODES.contains(&&*code)),
        sqlx::Error::Migrate(error) => match &**error {
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => {
                is_disk_full(error)
            }
            _ => false,
        },
        _ => false,
    }
}

impl Reserve {
    pub fn in_folder(data_dir: &Path) -> Reserve {
        Reserve(data_dir.join("reserve"))
    }

    /// Runs a write. If the disk is full, it frees the reserve and tries again.
    pub async fn retry_with_reserve<T, F: Future<Output = sqlx::Result<T>>>(
        &self,
        write: impl Fn() -> F,
    ) -> sqlx::Result<T> {
        match write().await {
            Err(error) if is_disk_full(&error) && fs::remove_file(&self.0).is_ok() => write().await,
            written => written,
        }
    }
}

impl Store {
    /// Recreates the reserve. It is called once the disk has room again.
    pub fn restore_reserve(&self) {
        if let Ok(file) = File::create_new(&self.reserve.0) {
            fallocate(file, FallocateFlags::empty(), 0, BYTES).ok();
        }
    }
}
