//! The client of Ray's Jobs REST API, as `ray/dashboard/modules/job/job_head.py` serves it.

use std::sync::LazyLock;
use std::time::Duration;

use nibble::io::{http, ray_login};
use nibble::msg;
use nibble::util::i18n::{ErrorKind, Message};
use serde::Deserialize;
use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;

use crate::backends::BackendError;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DETAIL_CHARS: usize = 400;
/// Ray adds lines with these words to a job's output, in no fixed order.
const RAY_LOG_PHRASES: [&str; 3] =
    ["Job entrypoint command failed", "Runtime env is setting up", "Running entrypoint for job"];

static AGENT: LazyLock<Agent> = LazyLock::new(http::agent);

/// Names one Ray job. Its methods block.
#[derive(Clone)]
pub struct JobHandle {
    pub address: String,
    pub submission_id: String,
}

#[derive(Deserialize)]
pub struct JobDetails {
    /// This is `PENDING`, `RUNNING`, `STOPPED`, `SUCCEEDED` or `FAILED`.
    pub status: String,
    /// For a driver that failed, this ends with the last lines of its output.
    message: Option<String>,
    pub error_type: Option<String>,
    pub driver_exit_code: Option<i32>,
}

pub enum ApiError {
    /// The same request may succeed later.
    Unavailable(String),
    Refused(Message),
}

impl JobDetails {
    pub fn has_ended(&self) -> bool {
        ["STOPPED", "SUCCEEDED", "FAILED"].contains(&&*self.status)
    }

    /// Returns the end of a failed job's output, or Ray's whole message if it printed nothing.
    pub fn cause(&self) -> String {
        let all = self.message.as_deref().unwrap_or_default();
        let is_output = |line: &&str| !RAY_LOG_PHRASES.iter().any(|words| line.contains(words));
        let output = Vec::from_iter(all.lines().filter(is_output)).join(" ");
        tail_on_one_line(if output.trim().is_empty() { all } else { &output })
    }
}

impl ApiError {
    pub fn into_text(self) -> String {
        match self {
            ApiError::Unavailable(text) => text,
            ApiError::Refused(message) => message.to_string(),
        }
    }
}

impl From<ApiError> for BackendError {
    fn from(error: ApiError) -> BackendError {
        match error {
            ApiError::Unavailable(text) => BackendError::Transient(text),
            ApiError::Refused(message) => {
                BackendError::Permanent(message.with_kind(ErrorKind::Unavailable))
            }
        }
    }
}

/// Returns the end of a text on one line. Ray answers with Python's tracebacks and with logs, which
/// give their cause last.
fn tail_on_one_line(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    match line.char_indices().nth_back(MAX_DETAIL_CHARS) {
        Some((start, _)) => format!("…{}", &line[start..]),
        None => line,
    }
}

struct Reply {
    status: u16,
    is_transient: bool,
    body: String,
}

impl Reply {
    fn into_body(self) -> Result<String, ApiError> {
        let last_line = self.body.trim_end().lines().last().unwrap_or_default();
        let detail = format!("HTTP {}: {}", self.status, tail_on_one_line(last_line));
        match self.status {
            200 => Ok(self.body),
            401 | 403 => {
                Err(ApiError::Refused(msg!("ray-unauthorized", status = u32::from(self.status))))
            }
            _ if self.is_transient => Err(ApiError::Unavailable(detail)),
            _ => Err(ApiError::Refused(msg!("ray-refused", detail = detail))),
        }
    }
}

impl JobHandle {
    /// Returns `None` if Ray does not know the job.
    pub fn details(&self) -> Result<Option<JobDetails>, ApiError> {
        let reply = self.send("GET", &self.submission_id, None)?;
        // A proxy may also answer 404, while the job is running. Only Ray's answer names the job.
        let absent = format!("Job {} does not exist", self.submission_id);
        if reply.status == 404 && reply.body.contains(&absent) {
            return Ok(None);
        }
        let details = serde_json::from_str(&reply.into_body()?);
        details
            .map(Some)
            .map_err(|_| ApiError::Refused(msg!("ray-not-ray", address = &self.address)))
    }

    /// Ray takes each submission id only once. A request that finds it taken has succeeded, since
    /// an earlier one that seemed lost has arrived after all.
    pub fn submit(&self, mut request: Value) -> Result<(), ApiError> {
        request["submission_id"] = self.submission_id.as_str().into();
        let reply = self.send("POST", "", Some(&request))?;
        if reply.body.contains(&format!("{} already exists", self.submission_id)) {
            return Ok(());
        }
        reply.into_body().map(drop)
    }

    /// Has Ray send `SIGTERM` to the job's driver.
    pub fn stop(&self) -> Result<(), ApiError> {
        self.send("POST", &format!("{}/stop", self.submission_id), None)?.into_body().map(drop)
    }

    fn send(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Reply, ApiError> {
        let url = format!("{}/api/jobs/{path}", self.address.trim_end_matches('/'));
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = ray_login::token().map_err(ApiError::Refused)? {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if body.is_some() {
            request = request.header("content-type", "application/json");
        }
        let request = request
            .body(body.map(Value::to_string).unwrap_or_default())
            .map_err(|error| ApiError::Refused(msg!("ray-refused", detail = error.to_string())))?;
        let unavailable =
            |error: ureq::Error| ApiError::Unavailable(format!("{}: {error}", self.address));
        // A redirect would turn a submission into a GET, whose answer looks like a success.
        let request =
            AGENT.configure_request(request).timeout_global(Some(TIMEOUT)).max_redirects(0);
        let mut response = AGENT.run(request.build()).map_err(unavailable)?;
        Ok(Reply {
            status: response.status().as_u16(),
            is_transient: http::is_transient(&response),
            body: response.body_mut().read_to_string().map_err(unavailable)?,
        })
    }
}
