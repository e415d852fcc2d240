//! Reads and writes a job's row, from its submission to its deletion.

use nibble::params::{JobMetadata, Params, Task};
use nibble::plan::preflight::Checked;
use nibble::protocol::{RunState, Summary};
use nibble::util::i18n::Message;
use sqlx::types::Json;
use sqlx::{SqliteConnection, query, query_as, query_scalar};

use super::{Idempotency, Job, JobId, Status, Store, SweepId, UserId};

macro_rules! select_jobs {
    ($rest:literal) => {
        concat!(
            "SELECT *, (SELECT name FROM users WHERE users.id = owner_id) AS owner,
                 (SELECT json_array(url, due_at, tries,
                         json(iif(is_delivered, 'true', 'false')), json(failure))
                     FROM webhooks WHERE job_id = jobs.id) AS webhook
             FROM jobs ",
            $rest
        )
    };
}

/// Expands to the SQL for a position behind every waiting job.
macro_rules! last_position {
    () => {
        "(SELECT coalesce(max(position), 0) + 1 FROM jobs WHERE status = 'queued')"
    };
}

/// Expands to the SQL that joins each job with its parameters that may name a path, as `path`.
macro_rules! jobs_with_inputs {
    () => {
        "jobs, json_tree(json_extract(params, '$.data_path', '$.valid_path', '$.model',
             '$.init_from', '$.tokenizer', '$.teacher_model', '$.reward')) AS path"
    };
}

pub(super) async fn insert_job(
    transaction: &mut SqliteConnection,
    job: &Checked,
    owner: UserId,
    metadata: &JobMetadata,
    idempotency: Option<&Idempotency>,
    sweep: Option<SweepId>,
) -> sqlx::Result<Option<JobId>> {
    let inserted = query_scalar(concat!(
        "INSERT INTO jobs (params, warnings, owner_id, tags, notes, idempotency_key, request_hash,
             sweep_id, device, processes, slurm_profile, words, after_id, needs_success,
             disk_bytes, spare_bytes, status, position)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?1 ->> 'device',
             ?1 ->> 'num_processes', ?9,
             concat_ws(' ', ?1 ->> 'name', ?1 ->> 'task', ?1 ->> 'model', ?1 ->> 'data_path'),
             ?10, ?10 IS NOT NULL, 0, 0, 'queued', ",
        last_position!(),
        ") ON CONFLICT (idempotency_key) DO NOTHING RETURNING id"
    ))
    .bind(Json(&job.params))
    .bind(Json(&job.warnings))
    .bind(owner)
    .bind(Json(metadata.tags()))
    .bind(metadata.notes.as_deref().unwrap_or_default())
    .bind(idempotency.map(|idempotency| &idempotency.key))
    .bind(idempotency.map(|idempotency| &idempotency.request_hash))
    .bind(sweep)
    .bind(job.params.job.pool())
    .bind(metadata.after);
    let id = inserted.fetch_all(&mut *transaction).await?.pop();
    if let (Some(id), Some(url)) = (id, &metadata.webhook_url) {
        query("INSERT INTO webhooks (job_id, url) VALUES (?, ?)")
            .bind(id)
            .bind(url)
            .execute(transaction)
            .await?;
    }
    Ok(id)
}

impl Store {
    /// Makes sure that new ids are above `highest_in_use`.
    pub async fn skip_ids(&self, highest_in_use: JobId) -> sqlx::Result<()> {
        let known =
            query_scalar("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'jobs'");
        if highest_in_use > known.fetch_one(&self.readers).await? {
            let statements = "DELETE FROM sqlite_sequence WHERE name = 'jobs';
                 INSERT INTO sqlite_sequence VALUES ('jobs', ?)";
            query(statements).bind(highest_in_use).execute(&self.writer).await?;
        }
        Ok(())
    }

    /// Queues a job and returns its id, or `None` if a job with this idempotency key exists.
    pub async fn insert(
        &self,
        job: &Checked,
        owner: UserId,
        metadata: &JobMetadata,
        idempotency: Option<&Idempotency>,
    ) -> sqlx::Result<Option<JobId>> {
        let mut transaction = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        let id = insert_job(&mut transaction, job, owner, metadata, idempotency, None).await?;
        transaction.commit().await.map(|()| id)
    }

    /// Returns those of the jobs that exist, newest first.
    pub async fn jobs(&self, ids: &[JobId]) -> sqlx::Result<Vec<Job>> {
        let jobs =
            query_as(select_jobs!("WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id DESC"));
        jobs.bind(Json(ids)).fetch_all(&self.readers).await
    }

    pub async fn job(&self, id: JobId) -> sqlx::Result<Option<Job>> {
        query_as(select_jobs!("WHERE id = ?")).bind(id).fetch_optional(&self.readers).await
    }

    pub async fn status(&self, id: JobId) -> sqlx::Result<Option<Status>> {
        query_scalar("SELECT status FROM jobs WHERE id = ?")
            .bind(id)
            .fetch_optional(&self.readers)
            .await
    }

    pub async fn job_with_key(&self, key: &str) -> sqlx::Result<Option<Job>> {
        query_as(select_jobs!("WHERE idempotency_key = ?"))
            .bind(key)
            .fetch_optional(&self.readers)
            .await
    }

    /// Returns each path that a job which may yet train reads from, and each run that is a finished
    /// adapter's base, with those jobs.
    pub async fn paths_in_use(&self) -> sqlx::Result<Vec<(String, Json<Vec<JobId>>)>> {
        let paths = query_as(concat!(
            "SELECT path.value, json_group_array(jobs.id) FROM ",
            jobs_with_inputs!(),
            " WHERE (status != 'succeeded' OR (words LIKE '%/runs/%'
                     AND params ->> 'tuner' = 'lora' AND path.value = params ->> 'model'))
                 AND path.type = 'text' AND path.value LIKE '/%' GROUP BY path.value"
        ));
        paths.fetch_all(&self.readers).await
    }

    /// Returns each path that has `part` in it and that any job names as an input, with those jobs.
    pub async fn paths_named(&self, part: &str) -> sqlx::Result<Vec<(String, Json<Vec<JobId>>)>> {
        let paths = query_as(concat!(
            "SELECT path.value, json_group_array(jobs.id) FROM ",
            jobs_with_inputs!(),
            " WHERE instr(params, ?1) AND path.type = 'text' AND instr(path.value, ?1)
             GROUP BY path.value"
        ));
        paths.bind(part).fetch_all(&self.readers).await
    }

    /// Returns the newest 100 jobs that succeeded with this model and task.
    pub async fn succeeded_with(&self, model: &str, task: &str) -> sqlx::Result<Vec<Job>> {
        let jobs = query_as(select_jobs!(
            "WHERE status = 'succeeded' AND params ->> 'model' = ? AND params ->> 'task' = ?
             ORDER BY id DESC LIMIT 100"
        ));
        jobs.bind(model).bind(task).fetch_all(&self.readers).await
    }

    /// Returns the id, end time and owner of each job that succeeded in one of the tasks, newest
    /// first.
    pub async fn succeeded_in(
        &self,
        tasks: &[Task],
    ) -> sqlx::Result<Vec<(JobId, i64, Option<String>)>> {
        let jobs = query_as(
            "SELECT id, coalesce(finished_at, created_at),
                 (SELECT name FROM users WHERE users.id = owner_id) FROM jobs
             WHERE status = 'succeeded' AND params ->> 'task' IN (SELECT value FROM json_each(?))
             ORDER BY id DESC",
        );
        jobs.bind(Json(tasks)).fetch_all(&self.readers).await
    }

    /// Sets a job's tags and notes. Whichever is `None` stays as it is.
    pub async fn annotate(
        &self,
        id: JobId,
        tags: Option<Vec<&str>>,
        notes: Option<&str>,
    ) -> sqlx::Result<()> {
        let update = query(
            "UPDATE jobs SET tags = coalesce(?, tags), notes = coalesce(?, notes) WHERE id = ?",
        );
        update.bind(tags.map(Json)).bind(notes).bind(id).execute(&self.writer).await.map(drop)
    }

    pub async fn save_state(&self, id: JobId, state: &RunState) -> sqlx::Result<()> {
        query(
            "UPDATE jobs SET state = ?1,
                 restarts = iif(?2 > coalesce(state ->> 'checkpoint_step', 0), 0, restarts)
             WHERE id = ?3",
        )
        .bind(Json(state))
        .bind(state.checkpoint_step.map(|step| step as i64))
        .bind(id)
        .execute(&self.writer)
        .await
        .map(drop)
    }

    /// Counts a restart, and returns how many there have been since the last new checkpoint.
    pub async fn count_restart(&self, id: JobId) -> sqlx::Result<u32> {
        let counted =
            query_scalar("UPDATE jobs SET restarts = restarts + 1 WHERE id = ? RETURNING restarts")
                .bind(id);
        // Reading to the end is what waits for the commit, and reports its failure.
        Ok(counted.fetch_all(&self.writer).await?.pop().unwrap_or(0))
    }

    pub async fn finish(
        &self,
        id: JobId,
        status: Status,
        summary: Option<&Summary>,
        error: Option<&Message>,
    ) -> sqlx::Result<()> {
        let update = query(
            "UPDATE jobs SET status = ?, summary = ?, error = ?, finished_at = unixepoch()
             WHERE id = ?",
        );
        update
            .bind(status)
            .bind(summary.map(Json))
            .bind(error.map(Json))
            .bind(id)
            .execute(&self.writer)
            .await
            .map(drop)
    }

    /// Puts a running job back at the head of the queue, or returns false if it was asked to stop
    /// meanwhile.
    pub async fn requeue(&self, id: JobId) -> sqlx::Result<bool> {
        self.change(
            id,
            "UPDATE jobs SET status = 'queued', is_pinned = 1,
                 position = (SELECT coalesce(min(position), 1) - 1
                     FROM jobs WHERE status = 'queued')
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
            "UPDATE jobs SET status = 'queued', error = NULL, finished_at = NULL, restarts = 0,
                 is_pinned = 0, position = ",
            last_position!(),
            " WHERE id = ? AND status IN ('stopped', 'failed')"
        );
        self.change(id, statement).await
    }

    /// Queues a job that has succeeded again, with the parameters of its longer run.
    pub async fn extend(&self, id: JobId, params: &Params) -> sqlx::Result<()> {
        let update = query(concat!(
            "UPDATE jobs SET status = 'queued', params = ?, summary = NULL,
                 state = json_set(state, '$.outcome', 'stopped'), finished_at = NULL, restarts = 0,
                 is_pinned = 0, position = ",
            last_position!(),
            " WHERE id = ? AND status = 'succeeded'"
        ));
        update.bind(Json(params)).bind(id).execute(&self.writer).await.map(drop)
    }

    pub async fn delete(&self, id: JobId) -> sqlx::Result<bool> {
        let delete = || {
            self.change(
                id,
                "DELETE FROM jobs WHERE id = ? AND status NOT IN ('running', 'stopping')",
            )
        };
        self.reserve.retry_with_reserve(delete).await
    }

    /// Runs the statement, and returns whether the job was in a state that the statement applies
    /// to.
    async fn change(&self, id: JobId, statement: &'static str) -> sqlx::Result<bool> {
        Ok(query(statement).bind(id).execute(&self.writer).await?.rows_affected() > 0)
    }
}
