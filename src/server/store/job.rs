//! A job as it is stored.

use std::ops::Range;

use nibble::params::Params;
use nibble::protocol::{RunState, Summary};
use nibble::util::i18n::{Lang, Message};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SweepId, UserId, Webhook};

pub type JobId = i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(rename_all = "lowercase")]
pub enum Status {
    Queued,
    Running,
    Stopping,
    Stopped,
    Succeeded,
    Failed,
}

impl Status {
    pub const ALL: [Status; 6] = [
        Status::Queued,
        Status::Running,
        Status::Stopping,
        Status::Stopped,
        Status::Succeeded,
        Status::Failed,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn label(self, lang: Lang) -> String {
        lang.text(&format!("status-{}", self.name()))
    }

    /// Whether the status will change without anyone's doing.
    pub fn is_active(self) -> bool {
        matches!(self, Status::Queued | Status::Running | Status::Stopping)
    }
}

#[derive(sqlx::FromRow)]
pub struct Job {
    pub id: JobId,
    pub status: Status,
    /// The queue fills in the job's place among the waiting jobs, from 1, and why it waits.
    #[sqlx(skip)]
    pub waiting: Option<(u32, Message)>,
    pub owner_id: UserId,
    /// This is the name of the owner's account.
    pub owner: Option<String>,
    #[sqlx(json)]
    pub tags: Vec<String>,
    pub notes: String,
    #[sqlx(json(nullable))]
    pub webhook: Option<Webhook>,
    pub sweep_id: Option<SweepId>,
    /// Until it starts, a job names the one that it waits for: its `after`, or for a ladder's rung the float
    /// job whose result it will compress.
    pub after_id: Option<JobId>,
    /// Whether that job must succeed, as an `after` must.
    pub needs_success: bool,
    pub gpu: Option<u32>,
    pub disk_bytes: Option<u64>,
    /// A clean-up would free this many bytes.
    pub spare_bytes: Option<u64>,
    #[sqlx(json)]
    pub params: Params,
    /// These warnings come from the check at submission.
    #[sqlx(json)]
    pub warnings: Vec<nibble::util::error::FieldError>,
    #[sqlx(json)]
    pub state: RunState,
    #[sqlx(json(nullable))]
    pub summary: Option<Summary>,
    #[sqlx(json(nullable))]
    pub error: Option<Message>,
    pub request_hash: Option<String>,
    pub created_at: i64,
    pub started_at: Option<i64>,
    pub finished_at: Option<i64>,
}

/// An idempotency key, which makes a repeated request return the job that the first one made.
pub struct Idempotency {
    pub key: String,
    pub request_hash: String,
}

impl Job {
    /// Returns the server's GPUs that the queue has given the job.
    pub fn gpus(&self) -> Option<Range<usize>> {
        let first = self.gpu? as usize;
        Some(first..first + self.params.device.num_processes as usize)
    }

    pub fn queue_position(&self) -> Option<u32> {
        self.waiting.as_ref().map(|(place, _)| *place)
    }

    /// Returns the warnings with their fields. Once the trainer has seen all of the data, its
    /// warnings about the data replace those of the quick check.
    pub fn current_warnings(&self) -> Vec<(Option<&str>, &Message)> {
        let trainer_has_read = self.state.plan.is_some();
        let at_submission = self
            .warnings
            .iter()
            .filter(|error| !(trainer_has_read && error.message.key.starts_with("data-")));
        let mut warnings: Vec<_> =
            at_submission.map(|error| (Some(&*error.field), &error.message)).collect();
        for message in &self.state.warnings {
            if !warnings.iter().any(|(_, known)| *known == message) {
                warnings.push((None, message));
            }
        }
        warnings
    }
}
