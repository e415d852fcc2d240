//! Stores how much of the disk the jobs take.

use sqlx::{query, query_as, query_scalar};

use super::{JobId, Store, UserId};

/// The disk use of one owner's jobs.
#[derive(sqlx::FromRow)]
pub struct DiskUse {
    pub owner_id: UserId,
    pub owner: Option<String>,
    pub jobs: u64,
    pub bytes: u64,
    pub spare_bytes: u64,
}

impl Store {
    pub async fn save_disk_use(&self, id: JobId, bytes: u64, spare_bytes: u64) -> sqlx::Result<()> {
        let update = query("UPDATE jobs SET disk_bytes = ?, spare_bytes = ? WHERE id = ?");
        update
            .bind(bytes as i64)
            .bind(spare_bytes as i64)
            .bind(id)
            .execute(&self.writer)
            .await
            .map(drop)
    }

    pub async fn unmeasured(&self) -> sqlx::Result<Vec<JobId>> {
        query_scalar("SELECT id FROM jobs WHERE disk_bytes IS NULL").fetch_all(&self.readers).await
    }

    /// Returns each owner's disk use, the largest first.
    pub async fn disk_use(&self) -> sqlx::Result<Vec<DiskUse>> {
        let uses = query_as(
            "SELECT owner_id, (SELECT name FROM users WHERE users.id = owner_id) AS owner,
                 count(*) AS jobs, coalesce(sum(disk_bytes), 0) AS bytes,
                 coalesce(sum(spare_bytes), 0) AS spare_bytes
             FROM jobs GROUP BY owner_id ORDER BY bytes DESC",
        );
        uses.fetch_all(&self.readers).await
    }

    pub async fn largest(&self, count: u32) -> sqlx::Result<Vec<JobId>> {
        let ids = query_scalar(
            "SELECT id FROM jobs WHERE disk_bytes > 0 ORDER BY disk_bytes DESC LIMIT ?",
        );
        ids.bind(count).fetch_all(&self.readers).await
    }

    /// Returns the jobs that a clean-up would make smaller. With no owner, it returns everyone's.
    pub async fn cleanable(&self, owner: Option<UserId>) -> sqlx::Result<Vec<JobId>> {
        let ids = query_scalar(
            "SELECT id FROM jobs WHERE spare_bytes > 0 AND owner_id = coalesce(?, owner_id)",
        );
        ids.bind(owner).fetch_all(&self.readers).await
    }
}
