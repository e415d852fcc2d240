//! Reads the snapshot that the order of the queue is worked out from, and changes that order.

use std::collections::HashMap;

use nibble::params::{Backend, Params};
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{query, query_as, query_scalar};

use super::{JobId, Store, UserId};

/// What a job needs to run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ResourceRequest {
    pub device: String,
    pub processes: usize,
    /// A job without a pool takes slots on the server's own machine.
    pub pool: Option<Pool>,
}

/// A share of a remote backend that takes a limited number of jobs at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pool {
    pub backend: Backend,
    pub name: String,
}

impl ResourceRequest {
    pub fn of(Params { job, device, .. }: &Params) -> ResourceRequest {
        ResourceRequest {
            device: device.device.clone(),
            processes: device.num_processes as usize,
            pool: job.pool().map(|name| Pool { backend: job.backend, name: name.to_owned() }),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub id: JobId,
    pub owner: UserId,
    pub request: ResourceRequest,
    /// The position orders one owner's jobs, and the pinned jobs.
    pub position: i64,
    pub is_pinned: bool,
    /// The job cannot start until this one has ended, or with `after` until it has succeeded or failed.
    pub after: Option<JobId>,
}

#[derive(Clone, Deserialize)]
pub struct Running {
    pub id: JobId,
    pub owner: UserId,
    pub request: ResourceRequest,
    /// This is the first of the job's GPUs.
    pub gpu: Option<usize>,
}

impl Running {
    pub fn holds(&self, gpu: usize) -> bool {
        self.gpu.is_some_and(|first| (first..first + self.request.processes).contains(&gpu))
    }
}

#[derive(Default, sqlx::FromRow)]
pub struct QueueSnapshot {
    pub version: i64,
    /// These are sorted by position.
    #[sqlx(json)]
    pub waiting: Vec<Waiting>,
    /// The job that has run longest comes first.
    #[sqlx(json)]
    pub running: Vec<Running>,
    #[sqlx(json)]
    pub last_turns: HashMap<UserId, i64>,
}

/// Expands to the SQL for a job's [`ResourceRequest`]. The column `slurm_profile` holds the name of
/// the pool, whichever backend it belongs to.
macro_rules! resource_request {
    () => {
        "json_array(device, processes, json(iif(slurm_profile IS NULL, NULL,
             json_array(params ->> 'backend', slurm_profile))))"
    };
}

impl Store {
    pub async fn queue_version(&self) -> sqlx::Result<i64> {
        query_scalar("SELECT version FROM queue_version").fetch_one(&self.readers).await
    }

    /// Reads the snapshot in one statement, so that its parts agree.
    pub async fn queue_snapshot(&self) -> sqlx::Result<QueueSnapshot> {
        let snapshot = query_as(concat!(
            "SELECT version,
                 (SELECT json_group_array(json_array(id, owner_id, ",
            resource_request!(),
            ", position, json(iif(is_pinned, 'true', 'false')),
                     (SELECT id FROM jobs AS earlier WHERE earlier.id = jobs.after_id
                         AND (+earlier.status IN ('queued', 'running', 'stopping')
                          OR +earlier.status = 'stopped' AND jobs.needs_success))
                 ) ORDER BY position)
                     FROM jobs WHERE status = 'queued') AS waiting,
                 (SELECT json_group_array(json_array(id, owner_id, ",
            resource_request!(),
            ", gpu) ORDER BY started_at, id)
                     FROM jobs WHERE status IN ('running', 'stopping')) AS running,
                 (SELECT json_group_object(CAST(owner_id AS TEXT), turn) FROM turns) AS last_turns
             FROM queue_version",
        ));
        snapshot.fetch_one(&self.readers).await
    }

    /// Marks a job as running and uses up its owner's turn, unless it no longer waits.
    pub async fn claim(&self, job: &Waiting, gpu: Option<usize>) -> sqlx::Result<()> {
        let mut transaction = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        let claim = query(
            "UPDATE jobs SET status = 'running', gpu = ?,
                 started_at = coalesce(started_at, unixepoch())
             WHERE id = ? AND status = 'queued'",
        );
        if claim
            .bind(gpu.map(|index| index as i64))
            .bind(job.id)
            .execute(&mut *transaction)
            .await?
            .rows_affected()
            > 0
        {
            let turn = query("REPLACE INTO turns SELECT ?, coalesce(max(turn), 0) + 1 FROM turns");
            turn.bind(job.owner).execute(&mut *transaction).await?;
        }
        transaction.commit().await
    }

    pub async fn reposition(&self, jobs: &[Waiting]) -> sqlx::Result<()> {
        let update = query(
            "UPDATE jobs SET position = moved.value ->> 'position',
                 is_pinned = moved.value ->> 'is_pinned'
             FROM json_each(?) AS moved
             WHERE jobs.id = moved.value ->> 'id' AND +status = 'queued'",
        );
        update.bind(Json(jobs)).execute(&self.writer).await.map(drop)
    }
}
