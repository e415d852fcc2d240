//! The server's SQLite database. Each change is one statement or one short transaction, and none
//! spans a job.

mod accounts;
mod allowed;
mod case_folding;
mod disk_use;
mod job;
mod jobs;
mod listing;
mod location;
mod presets;
mod reserve;
mod snapshot;
mod sweeps;
mod upload_owners;
mod webhooks;

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nibble::io::files::{unreadable, unwritable};
use nibble::msg;
use nibble::util::i18n::ErrorKind;
use sqlx::migrate::MigrateError;
use sqlx::sqlite::{
    SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions, SqliteSynchronous,
};
use sqlx::{ConnectOptions, Connection, query};

pub use accounts::{Change, Credential, NO_OWNER, Token, User, UserId};
pub use allowed::Allowed;
pub use disk_use::DiskUse;
pub use job::{Idempotency, Job, JobId, Status};
pub use listing::Listing;
pub use presets::Preset;
use reserve::Reserve;
pub use reserve::is_disk_full;
pub use snapshot::{Pool, QueueSnapshot, ResourceRequest, Running, Waiting};
pub use sweeps::{Sweep, SweepId};
pub use webhooks::Webhook;

pub const FILE_NAME: &str = "nibble.db";

#[derive(Clone)]
pub struct Store {
    /// There is one writing connection, so that writes wait in line and never block a page's reads.
    writer: SqlitePool,
    readers: SqlitePool,
    reserve: Reserve,
}

fn options(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(path)
        // A job that was acknowledged must survive a power cut.
        .synchronous(SqliteSynchronous::Full)
        .busy_timeout(Duration::from_secs(30))
        .disable_statement_logging()
}

impl Store {
    pub async fn open(data_dir: &Path) -> Result<Store> {
        let path = data_dir.join(FILE_NAME);
        let reserve = Reserve::in_folder(data_dir);
        // The file holds password hashes. SQLite gives its other files the same permissions.
        let create =
            || OpenOptions::new().create(true).append(true).mode(0o600).open(&path).map(drop);
        if !path.exists() {
            std::fs::create_dir_all(data_dir)
                .and_then(|()| create())
                .map_err(|error| unwritable(data_dir, error))?;
        }
        let store =
            reserve.retry_with_reserve(|| Store::connect(&path, &reserve)).await.map_err(|error| {
                match error {
                    sqlx::Error::Migrate(error)
                        if let MigrateError::VersionMissing(found) = *error =>
                    {
                        msg!(
                            "format-too-new",
                            path = path.as_path(),
                            found = found as u64,
                            known = sqlx::migrate!().iter().count()
                        )
                    }
                    error if is_disk_full(&error) => {
                        msg!("disk-full", path = data_dir).with_kind(ErrorKind::DiskFull)
                    }
                    error => unreadable(&path, error),
                }
            });
        Ok(store?)
    }

    async fn connect(path: &Path, reserve: &Reserve) -> sqlx::Result<Store> {
        // Closing the last connection removes the log's files, which a full disk could not make
        // again.
        let pool = |size| {
            SqlitePoolOptions::new().max_connections(size).idle_timeout(None).max_lifetime(None)
        };
        let writer =
            pool(1).connect_with(options(path).journal_mode(SqliteJournalMode::Wal)).await?;
        sqlx::migrate!().run(&writer).await?;
        Ok(Store {
            writer,
            readers: pool(3).connect_lazy_with(options(path).read_only(true)),
            reserve: reserve.clone(),
        })
    }

    /// Takes a consistent copy of the database, without holding up a server and without migrating.
    pub async fn copy(data_dir: &Path, to: &Path) -> Result<()> {
        let mut connection = options(&data_dir.join(FILE_NAME)).connect().await?;
        let copied =
            query("VACUUM INTO ?").bind(to.to_string_lossy()).execute(&mut connection).await;
        connection.close().await?;
        match copied {
            Err(error) if is_disk_full(&error) => {
                Err(msg!("backup-disk-full", path = to).with_kind(ErrorKind::DiskFull).into())
            }
            copied => Ok(copied.map(drop)?),
        }
    }
}
