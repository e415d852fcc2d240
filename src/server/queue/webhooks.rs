//! Tells a job's webhook that the job has ended, at least once if it can be reached.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use nibble::io::allowed_urls::admit_among;
use nibble::msg;
use nibble::util::i18n::{Lang, Message};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Queue;
use crate::error::ServiceError;
use crate::store::{Allowed, Job, JobId};

/// After each failed delivery, the next waits this many seconds.
const BACKOFF_SECONDS: [u32; 5] = [2, 30, 120, 600, 3600];
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_CONCURRENT: u32 = 16;

fn report(job: &Job) -> Value {
    json!({
        "event": "job.ended",
        "id": job.id,
        "status": job.status,
        "name": job.params.job.name,
        "owner": job.owner,
        "tags": job.tags,
        "summary": job.summary,
        "error": job.error.as_ref().map(|error| error.render(Lang::EN)),
    })
}

fn post(url: &str, report: &Value) -> Result<(), Message> {
    // A redirect could lead anywhere.
    let request = nibble::io::http::agent()
        .post(url)
        .config()
        .max_redirects(0)
        .timeout_global(Some(REQUEST_TIMEOUT))
        .build();
    let detail = match request.send_json(report) {
        Ok(answer) if answer.status().is_success() => return Ok(()),
        Ok(answer) => format!("HTTP {}", answer.status().as_u16()),
        Err(error) => error.to_string().replace(url, "…"),
    };
    Err(msg!("webhook-failed", detail = detail))
}

impl Queue {
    pub(super) async fn call_webhooks(self: Arc<Self>) {
        let mut endings = self.endings();
        loop {
            let due = self.store.due_webhooks(MAX_CONCURRENT).await.unwrap_or_default();
            let called = join_all(due.into_iter().map(|id| self.call(id))).await;
            if !called.iter().any(Result::is_ok) {
                timeout(POLL_INTERVAL, endings.changed()).await.ok();
            }
        }
    }

    async fn call(&self, id: JobId) -> Result<(), ServiceError> {
        let mut job = self.job(id).await?;
        let Some(webhook) = &job.webhook.take() else { return Ok(()) };
        if !self
            .store
            .begin_delivery(id, webhook, BACKOFF_SECONDS.get(webhook.tries as usize).copied())
            .await?
        {
            return Ok(());
        }
        // The URL is checked again, since an admin may have withdrawn it.
        let url = admit_among(&webhook.url, &self.store.allowed(Allowed::Webhook).await?);
        let failure = spawn_blocking(move || post(&url?, &report(&job))).await?.err();
        if let Some(failure) = &failure {
            tracing::warn!("job {id}: {failure}");
        }
        Ok(self.store.end_delivery(id, webhook, failure.as_ref()).await?)
    }
}
