//! The jobs in SQLite. Each change of status is one statement, and no transaction spans a job.

mod job;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nibble::files::unreadable;
use nibble::i18n::Message;
use nibble::msg;
use nibble::preflight::Checked;
use nibble::run::{RunState, Summary};
use sqlx::migrate::MigrateError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions, SqliteSynchronous};
use sqlx::types::Json;
use sqlx::{query, query_as, query_scalar};

pub use job::{Idempotency, Job, JobId, Status};

macro_rules! select_jobs {
    ($rest:literal) => {
        concat!(
            "SELECT *, CASE status WHEN 'queued' THEN
                 (SELECT count(*) FROM jobs AS ahead WHERE ahead.status = 'queued' AND ahead.position <= jobs.position)
             END AS queue_position FROM jobs ",
            $rest
        )
    };
}

/// A position behind every waiting job.
macro_rules! last_position {
    () => {
        "(SELECT coalesce(max(position), 0) + 1 FROM jobs WHERE status = 'queued')"
    };
}

pub struct Store(SqlitePool);

impl Store {
    /// New ids will be above `highest_id_in_use`.
    pub async fn open(path: &Path, highest_id_in_use: JobId) -> Result<Store> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            // A job that was acknowledged must survive a power cut.
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(Duration::from_secs(30));
        let pool = SqlitePoolOptions::new().max_connections(4).connect_with(options).await;
        let pool = pool.map_err(|error| unreadable(path, error))?;
        let migrator = sqlx::migrate!();
        match migrator.run(&pool).await {
            Err(MigrateError::VersionMissing(found)) => {
                let known = migrator.iter().count();
                return Err(msg!("format-too-new", path = path, found = found as u64, known = known).into());
            }
            other => other?,
        }
        query("INSERT INTO sqlite_sequence SELECT 'jobs', 0 WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'jobs')")
            .execute(&pool)
            .await?;
        query("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = 'jobs'")
            .bind(highest_id_in_use)
            .execute(&pool)
            .await?;
        Ok(Store(pool))
    }

    /// `None` if a job with this idempotency key exists.
    pub async fn insert(&self, job: &Checked, idempotency: Option<&Idempotency>) -> sqlx::Result<Option<JobId>> {
        let inserted = query_scalar(concat!(
            "INSERT INTO jobs (status, position, params, warnings, idempotency_key, request_hash) VALUES ('queued', ",
            last_position!(),
            ", ?, ?, ?, ?) ON CONFLICT (idempotency_key) DO NOTHING RETURNING id"
        ))
        .bind(Json(&job.params))
        .bind(Json(&job.warnings))
        .bind(idempotency.map(|idempotency| &idempotency.key))
        .bind(idempotency.map(|idempotency| &idempotency.request_hash));
        // Reading to the end is what waits for the commit, and reports its failure.
        Ok(inserted.fetch_all(&self.0).await?.pop())
    }

    pub async fn job(&self, id: JobId) -> sqlx::Result<Option<Job>> {
        query_as(select_jobs!("WHERE id = ?")).bind(id).fetch_optional(&self.0).await
    }

    pub async fn status(&self, id: JobId) -> sqlx::Result<Option<Status>> {
        query_scalar("SELECT status FROM jobs WHERE id = ?").bind(id).fetch_optional(&self.0).await
    }

    pub async fn job_with_key(&self, key: &str) -> sqlx::Result<Option<Job>> {
        query_as(select_jobs!("WHERE idempotency_key = ?")).bind(key).fetch_optional(&self.0).await
    }

    /// Newest first, with the cursor of the next page.
    pub async fn page(
        &self,
        status: Option<Status>,
        cursor: Option<JobId>,
        limit: u32,
    ) -> sqlx::Result<(Vec<Job>, Option<JobId>)> {
        let mut jobs: Vec<Job> =
            query_as(select_jobs!("WHERE (?1 IS NULL OR status = ?1) AND id <= ?2 ORDER BY id DESC LIMIT ?3"))
                .bind(status)
                .bind(cursor.unwrap_or(JobId::MAX))
                .bind(limit + 1)
                .fetch_all(&self.0)
                .await?;
        let next = (jobs.len() > limit as usize).then(|| jobs.pop()).flatten();
        Ok((jobs, next.map(|job| job.id)))
    }

    /// The jobs that had a trainer when the last server ended.
    pub async fn unfinished(&self) -> sqlx::Result<Vec<JobId>> {
        query_scalar("SELECT id FROM jobs WHERE status IN ('running', 'stopping') ORDER BY id").fetch_all(&self.0).await
    }

    /// The data paths of the jobs that may yet train, by job.
    pub async fn paths_needed(&self) -> sqlx::Result<Vec<(JobId, String)>> {
        let paths = query_as(
            "SELECT jobs.id, param.value FROM jobs, json_each(jobs.params) AS param WHERE status != 'succeeded'
                 AND param.key IN ('data_path', 'valid_path') AND param.type = 'text' ORDER BY jobs.id",
        );
        paths.fetch_all(&self.0).await
    }

    /// The newest of them.
    pub async fn succeeded_with(&self, model: &str, task: &str) -> sqlx::Result<Vec<Job>> {
        let jobs = query_as(select_jobs!(
            "WHERE status = 'succeeded' AND params ->> 'model' = ? AND params ->> 'task' = ? ORDER BY id DESC LIMIT 100"
        ));
        jobs.bind(model).bind(task).fetch_all(&self.0).await
    }

    pub async fn claim_next(&self) -> sqlx::Result<Option<JobId>> {
        let claimed = query_scalar(
            "UPDATE jobs SET status = 'running', started_at = coalesce(started_at, unixepoch())
             WHERE id = (SELECT id FROM jobs WHERE status = 'queued' ORDER BY position LIMIT 1) RETURNING id",
        );
        Ok(claimed.fetch_all(&self.0).await?.pop())
    }

    pub async fn save_state(&self, id: JobId, state: &RunState) -> sqlx::Result<()> {
        query(
            "UPDATE jobs SET state = ?1, restarts = iif(?2 > coalesce(state ->> 'checkpoint_step', 0), 0, restarts)
             WHERE id = ?3",
        )
        .bind(Json(state))
        .bind(state.checkpoint_step.map(|step| step as i64))
        .bind(id)
        .execute(&self.0)
        .await
        .map(drop)
    }

    /// How many restarts that makes without a new checkpoint between them.
    pub async fn count_restart(&self, id: JobId) -> sqlx::Result<u32> {
        let counted = query_scalar("UPDATE jobs SET restarts = restarts + 1 WHERE id = ? RETURNING restarts").bind(id);
        Ok(counted.fetch_all(&self.0).await?.pop().unwrap_or(0))
    }

    pub async fn finish(
        &self,
        id: JobId,
        status: Status,
        summary: Option<&Summary>,
        error: Option<&Message>,
    ) -> sqlx::Result<()> {
        query("UPDATE jobs SET status = ?, summary = ?, error = ?, finished_at = unixepoch() WHERE id = ?")
            .bind(status)
            .bind(summary.map(Json))
            .bind(error.map(Json))
            .bind(id)
            .execute(&self.0)
            .await
            .map(drop)
    }

    /// Puts a running job back at the head of the queue. False if it was asked to stop meanwhile.
    pub async fn put_back(&self, id: JobId) -> sqlx::Result<bool> {
        self.change(
            id,
            "UPDATE jobs SET status = 'queued',
                 position = (SELECT coalesce(min(position), 1) - 1 FROM jobs WHERE status = 'queued')
             WHERE id = ? AND status = 'running'",
        )
        .await
    }

    /// A waiting job stops at once; a running one starts stopping.
    pub async fn stop(&self, id: JobId) -> sqlx::Result<bool> {
        self.change(
            id,
            "UPDATE jobs SET status = iif(status = 'queued', 'stopped', 'stopping'),
                 finished_at = iif(status = 'queued', unixepoch(), NULL)
             WHERE id = ? AND status IN ('queued', 'running', 'stopping')",
        )
        .await
    }

    pub async fn resume(&self, id: JobId) -> sqlx::Result<bool> {
        let statement = concat!(
            "UPDATE jobs SET status = 'queued', error = NULL, finished_at = NULL, restarts = 0, position = ",
            last_position!(),
            " WHERE id = ? AND status IN ('stopped', 'failed')"
        );
        self.change(id, statement).await
    }

    pub async fn delete(&self, id: JobId) -> sqlx::Result<bool> {
        self.change(id, "DELETE FROM jobs WHERE id = ? AND status NOT IN ('running', 'stopping')").await
    }

    /// Gives a waiting job this place, counted from 1. False if it is not waiting.
    pub async fn move_to(&self, id: JobId, place: u32) -> sqlx::Result<bool> {
        let mut transaction = self.0.begin_with("BEGIN IMMEDIATE").await?;
        let mut order: Vec<JobId> = query_scalar("SELECT id FROM jobs WHERE status = 'queued' ORDER BY position")
            .fetch_all(&mut *transaction)
            .await?;
        let Some(from) = order.iter().position(|&other| other == id) else { return Ok(false) };
        order.remove(from);
        order.insert((place as usize).saturating_sub(1).min(order.len()), id);
        query("UPDATE jobs SET position = ordered.key FROM json_each(?) AS ordered WHERE jobs.id = ordered.value")
            .bind(Json(order))
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await.map(|()| true)
    }

    /// Whether the job was in a state that the statement applies to.
    async fn change(&self, id: JobId, statement: &'static str) -> sqlx::Result<bool> {
        Ok(query(statement).bind(id).execute(&self.0).await?.rows_affected() > 0)
    }
}
