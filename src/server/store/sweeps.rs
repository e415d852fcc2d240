//! Stores sweeps, which are jobs that were queued together.

use nibble::params::JobMetadata;
use nibble::plan::preflight::Checked;
use sqlx::query_scalar;

use super::jobs::insert_job;
use super::{Idempotency, Job, JobId, Store, UserId};

pub type SweepId = i64;

pub struct Sweep {
    pub id: SweepId,
    pub is_ladder: bool,
    /// A sweep has at least one job. They stand in the order in which they were queued.
    pub jobs: Vec<Job>,
}

impl Store {
    /// Queues all of the jobs, or none if the idempotency key is known. The first job carries the
    /// key.
    pub async fn insert_sweep(
        &self,
        is_ladder: bool,
        jobs: &[(Checked, JobMetadata)],
        owner: UserId,
        mut idempotency: Option<&Idempotency>,
    ) -> sqlx::Result<Option<SweepId>> {
        let mut transaction = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        let sweep =
            query_scalar("INSERT INTO sweeps (is_ladder) VALUES (?) RETURNING id").bind(is_ladder);
        let id = sweep.fetch_all(&mut *transaction).await?.pop();
        for (job, metadata) in jobs {
            if insert_job(&mut transaction, job, owner, metadata, idempotency.take(), id)
                .await?
                .is_none()
            {
                return Ok(None);
            }
        }
        transaction.commit().await.map(|()| id)
    }

    pub async fn sweep(&self, id: SweepId) -> sqlx::Result<Option<Sweep>> {
        let is_ladder = query_scalar("SELECT is_ladder FROM sweeps WHERE id = ?").bind(id);
        let is_ladder = is_ladder.fetch_optional(&self.readers).await?;
        let ids: Vec<JobId> = query_scalar("SELECT id FROM jobs WHERE sweep_id = ?")
            .bind(id)
            .fetch_all(&self.readers)
            .await?;
        let jobs = Vec::from_iter(self.jobs(&ids).await?.into_iter().rev());
        Ok(is_ladder.filter(|_| !jobs.is_empty()).map(|is_ladder| Sweep { id, is_ladder, jobs }))
    }
}
