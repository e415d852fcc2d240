//! Stores sweeps, which are jobs that were queued together.

use nibble::params::{JobMetadata, Params};
use nibble::plan::preflight::Checked;
use sqlx::types::Json;
use sqlx::{query, query_as, query_scalar};

use super::jobs::insert_job;
use super::{Idempotency, Job, JobId, Store, UserId};

pub type SweepId = i64;

pub struct Sweep {
    pub id: SweepId,
    pub is_ladder: bool,
    /// A sweep has at least one job. They stand in the order in which they were queued.
    pub jobs: Vec<Job>,
    /// This many of its jobs have been deleted.
    pub deleted: usize,
}

impl Store {
    /// Queues all of the jobs, or none if the idempotency key is known. The first job carries the
    /// key. If that job is a ladder's float job, the rungs that can compress its result wait for it,
    /// unless they have an `after` to wait for.
    pub async fn insert_sweep(
        &self,
        is_ladder: bool,
        jobs: &[(Checked, JobMetadata)],
        owner: UserId,
        mut idempotency: Option<&Idempotency>,
    ) -> sqlx::Result<Option<SweepId>> {
        let mut transaction = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        let sweep = query_scalar("INSERT INTO sweeps (is_ladder, size) VALUES (?, ?) RETURNING id")
            .bind(is_ladder)
            .bind(jobs.len() as i64);
        let id = sweep.fetch_all(&mut *transaction).await?.pop();
        let mut float_job = None;
        for (job, metadata) in jobs {
            let inserted =
                insert_job(&mut transaction, job, owner, metadata, idempotency.take(), id);
            let Some(job_id) = inserted.await? else { return Ok(None) };
            if is_ladder && job.params.quantization.quant_bits == 0 {
                float_job = Some(job_id);
            } else if float_job.is_some()
                && job.params.trains_shipped_weights()
                && metadata.after.is_none()
            {
                let wait = query("UPDATE jobs SET after_id = ?, needs_success = 0 WHERE id = ?");
                wait.bind(float_job).bind(job_id).execute(&mut *transaction).await?;
            }
        }
        transaction.commit().await.map(|()| id)
    }

    /// Stores the parameters that a job starts with, after which it waits for no other job.
    pub async fn end_wait(&self, id: JobId, params: &Params) -> sqlx::Result<()> {
        let update = query("UPDATE jobs SET params = ?, after_id = NULL WHERE id = ?");
        update.bind(Json(params)).bind(id).execute(&self.writer).await.map(drop)
    }

    pub async fn sweep(&self, id: SweepId) -> sqlx::Result<Option<Sweep>> {
        let row = query_as("SELECT is_ladder, size FROM sweeps WHERE id = ?").bind(id);
        let row: Option<(bool, u32)> = row.fetch_optional(&self.readers).await?;
        let ids: Vec<JobId> = query_scalar("SELECT id FROM jobs WHERE sweep_id = ?")
            .bind(id)
            .fetch_all(&self.readers)
            .await?;
        let jobs = Vec::from_iter(self.jobs(&ids).await?.into_iter().rev());
        Ok(row.filter(|_| !jobs.is_empty()).map(|(is_ladder, size)| {
            let deleted = (size as usize).saturating_sub(jobs.len());
            Sweep { id, is_ladder, jobs, deleted }
        }))
    }
}
