//! Exchanges JSON with a tracking service, and tells transient failures from refusals.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use nibble::io::http;
use serde_json::Value;
use ureq::http::Response;
use ureq::{Agent, Body, RequestBuilder};

use super::activity::Activity;

/// A warning quotes at most this many characters of a service's explanation.
const REASON_LENGTH: usize = 200;

pub struct Service {
    agent: Agent,
    base_url: String,
    headers: Vec<(&'static str, String)>,
    activity: Activity,
}

/// A failure that the same request may not meet again.
#[derive(Debug)]
pub struct TransientError {
    detail: String,
    pub retry_after: Option<Duration>,
}

/// An answer that the same request would get again.
#[derive(Debug)]
pub struct Refusal {
    detail: String,
    pub status: u16,
}

impl fmt::Display for TransientError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl std::error::Error for TransientError {}

impl std::error::Error for Refusal {}

impl Service {
    /// Every request goes to a path under `base_url`, and carries `headers`.
    pub fn new(
        base_url: String,
        headers: Vec<(&'static str, String)>,
        activity: &Activity,
    ) -> Service {
        Service { agent: http::agent(), base_url, headers, activity: activity.clone() }
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        let request = self.agent.get(format!("{}{path}", self.base_url));
        self.receive(self.with_headers(request).call())
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        let request = self.agent.post(format!("{}{path}", self.base_url));
        self.receive(self.with_headers(request).send_json(body))
    }

    fn with_headers<Kind>(&self, request: RequestBuilder<Kind>) -> RequestBuilder<Kind> {
        self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value))
    }

    fn receive(&self, answer: Result<Response<Body>, ureq::Error>) -> Result<Value> {
        self.activity.note(Instant::now());
        read_answer(answer)
    }
}

/// Returns the JSON of a successful answer, or null if it has none.
fn read_answer(answer: Result<Response<Body>, ureq::Error>) -> Result<Value> {
    let broken =
        |error: ureq::Error| TransientError { detail: error.to_string(), retry_after: None };
    let mut response = answer.map_err(broken)?;
    let body = response.body_mut().read_to_vec();
    if response.status().is_success() {
        return Ok(serde_json::from_slice(&body.map_err(broken)?).unwrap_or_default());
    }
    let status = response.status().as_u16();
    let detail = match reason(&body.unwrap_or_default()) {
        Some(reason) => format!("HTTP {status}: {reason}"),
        None => format!("HTTP {status}"),
    };
    if http::is_transient(&response) {
        bail!(TransientError { detail, retry_after: http::retry_after(&response) });
    }
    bail!(Refusal { detail, status })
}

/// Returns the first line of a failed answer's JSON `message` or plain text. A web page gives none.
fn reason(body: &[u8]) -> Option<String> {
    let text = match serde_json::from_slice::<Value>(body) {
        Ok(json) => json["message"].as_str()?.to_owned(),
        Err(_) => String::from_utf8_lossy(body).into_owned(),
    };
    let line = text.trim().lines().next().filter(|line| !line.starts_with('<'))?;
    Some(line.chars().take(REASON_LENGTH).collect())
}
