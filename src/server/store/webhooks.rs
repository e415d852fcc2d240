//! Stores the webhook deliveries that are owed for ended jobs. A trigger marks them due.

use nibble::util::i18n::Message;
use serde::Deserialize;
use sqlx::types::Json;
use sqlx::{query, query_scalar};

use super::{JobId, Store};

#[derive(Deserialize)]
pub struct Webhook {
    /// The URL may hold a secret.
    pub url: String,
    pub due_at: Option<i64>,
    pub tries: u32,
    pub is_delivered: bool,
    pub failure: Option<Message>,
}

impl Store {
    pub async fn due_webhooks(&self, count: u32) -> sqlx::Result<Vec<JobId>> {
        let due = query_scalar(
            "SELECT job_id FROM webhooks WHERE due_at <= unixepoch() ORDER BY due_at LIMIT ?",
        );
        due.bind(count).fetch_all(&self.readers).await
    }

    /// Counts a delivery before it is made, so that a server that cannot write does not call
    /// without end. Returns false if it is no longer due.
    pub async fn begin_delivery(
        &self,
        id: JobId,
        webhook: &Webhook,
        retry_in: Option<u32>,
    ) -> sqlx::Result<bool> {
        let update = query(
            "UPDATE webhooks SET tries = tries + 1, due_at = unixepoch() + ?
             WHERE job_id = ? AND due_at = ?",
        );
        let update = update.bind(retry_in).bind(id).bind(webhook.due_at);
        Ok(update.execute(&self.writer).await?.rows_affected() > 0)
    }

    /// Records a delivery's result, unless the job's status has changed meanwhile.
    pub async fn end_delivery(
        &self,
        id: JobId,
        webhook: &Webhook,
        failure: Option<&Message>,
    ) -> sqlx::Result<()> {
        let update = query(
            "UPDATE webhooks SET failure = ?1, is_delivered = ?1 IS NULL,
                 due_at = iif(?1 IS NULL, NULL, due_at)
             WHERE job_id = ?2 AND tries = ?3 + 1",
        );
        update
            .bind(failure.map(Json))
            .bind(id)
            .bind(webhook.tries)
            .execute(&self.writer)
            .await
            .map(drop)
    }
}
