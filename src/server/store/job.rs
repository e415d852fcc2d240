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

    /// Whether it will change without anyone's doing.
    pub fn is_active(self) -> bool {
        matches!(self, Status::Queued | Status::Running | Status::Stopping)
    }
}

#[derive(sqlx::FromRow)]
pub struct Job {
    pub id: JobId,
    pub status: Status,
    /// Its place among the waiting jobs, from 1, and why it waits. The queue fills it in.
    #[sqlx(skip)]
    pub waiting: Option<(u32, Message)>,
    pub owner_id: UserId,
    /// The account's name.
    pub owner: Option<String>,
    #[sqlx(json)]
    pub tags: Vec<String>,
    pub notes: String,
    #[sqlx(json(nullable))]
    pub webhook: Option<Webhook>,
    pub sweep_id: Option<SweepId>,
    pub gpu: Option<u32>,
    pub disk_bytes: Option<u64>,
    /// What a clean-up would free.
    pub spare_bytes: Option<u64>,
    #[sqlx(json)]
    pub params: Params,
    /// Those of the check at submission, by field.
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

/// Makes a repeated request give the job that the first one made.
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

    /// The trainer has seen all of the data, so its notes on it replace those of the quick check.
    pub fn current_warnings(&self) -> Vec<(Option<&str>, &Message)> {
        let trainer_has_read = self.state.plan.is_some();
        let at_submission = self
            .warnings
            .iter()
            .filter(|fault| !(trainer_has_read && fault.message.key.starts_with("data-")));
        let mut warnings: Vec<_> =
            at_submission.map(|fault| (Some(&*fault.field), &fault.message)).collect();
        for message in &self.state.warnings {
            if !warnings.iter().any(|(_, known)| *known == message) {
                warnings.push((None, message));
            }
        }
        warnings
    }
}
