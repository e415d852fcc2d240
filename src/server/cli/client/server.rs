//! Sends requests to a server's API, and turns its errors into the command line's.

use std::time::{Duration, Instant};

use anyhow::Result;
use nibble::io::http::{agent, without_credentials};
use nibble::msg;
use nibble::util::env::env_var;
use nibble::util::error::{Diagnostics, FieldError};
use nibble::util::i18n::{ErrorKind, Lang, Message};
use serde_json::Value;
use ureq::http::Response;
use ureq::typestate::{WithBody, WithoutBody};
use ureq::{Agent, Body, RequestBuilder};

use crate::cli::progress::ProgressDisplay;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A command that is waiting on a server outlasts a restart that takes this long.
const LONGEST_OUTAGE: Duration = Duration::from_secs(300);
/// An evaluation's JSON holds every reply.
const MAX_JSON_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Address {
    /// Talks to the server at this URL. NIBBLE_TOKEN holds the API token, if the server has accounts
    #[arg(long, env = "NIBBLE_URL", default_value = "http://127.0.0.1:7860", value_name = "URL")]
    server: String,
}

pub struct Server {
    url: String,
    token: Option<String>,
    agent: Agent,
    /// The server was last known to work at this time.
    pub last_answer: Instant,
    pub lang: Lang,
    pub display: ProgressDisplay,
}

/// Blanks the control characters in a text from the server, which a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', " ")
}

/// Wraps a text that the server has already put into the user's language.
pub fn said(text: &Value) -> Message {
    msg!("client-server-said", text = printable(text.as_str().unwrap_or_default()))
}

impl Server {
    pub fn at(Address { server }: &Address, lang: Lang) -> Result<Server, FieldError> {
        if !url::Url::parse(server).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
            return Err(FieldError::new(
                "server",
                msg!("client-bad-url", url = without_credentials(server)),
            ));
        }
        let url = server.trim_end_matches('/').to_owned();
        Ok(Server {
            url,
            token: env_var("NIBBLE_TOKEN"),
            agent: agent(),
            last_answer: Instant::now(),
            lang,
            display: ProgressDisplay::new(lang),
        })
    }

    fn prepared<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        let request = request.header("accept-language", self.lang.tag());
        self.token.iter().fold(request, |request, token| {
            request.header("authorization", format!("Bearer {}", token.trim()))
        })
    }

    pub fn getting(&self, path: &str) -> RequestBuilder<WithoutBody> {
        self.prepared(self.agent.get(format!("{}/api/v1{path}", self.url)))
    }

    /// The request has no time limit, since the server may first check a large dataset or load a model.
    pub fn posting(&self, path: &str) -> RequestBuilder<WithBody> {
        self.prepared(self.agent.post(format!("{}/api/v1{path}", self.url)))
            .config()
            .timeout_per_read(None)
            .build()
    }

    pub fn unreachable(&self, detail: impl ToString) -> Message {
        let (url, detail) =
            (without_credentials(&self.url), without_credentials(&detail.to_string()));
        msg!("client-unreachable", url = url, detail = detail).with_kind(ErrorKind::Unavailable)
    }

    /// Returns a response that has succeeded, and otherwise the error that it holds.
    pub fn checked(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
        let mut response = response.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status == 401 {
            return Err(msg!("client-needs-token").into());
        }
        let problem: Value = response.body_mut().read_json().unwrap_or_default();
        if !problem["detail"].is_string() {
            return Err(self.unreachable(status).into());
        }
        let kind =
            if status.is_client_error() { ErrorKind::UserMistake } else { ErrorKind::Failed };
        let at_field = |own: &Value| {
            FieldError::new(
                &printable(own["field"].as_str().unwrap_or_default()),
                said(&own["message"]).with_kind(kind),
            )
        };
        Err(match problem["errors"].as_array() {
            Some(errors) => {
                Diagnostics { errors: errors.iter().map(at_field).collect(), warnings: Vec::new() }
                    .into()
            }
            None => said(&problem["detail"]).with_kind(kind).into(),
        })
    }

    pub fn json(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Value> {
        let body = self
            .checked(response)?
            .into_body()
            .into_with_config()
            .limit(MAX_JSON_BYTES)
            .read_json();
        Ok(body.map_err(|error| self.unreachable(error))?)
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.json(self.getting(path).call())
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.json(self.posting(path).send_json(body))
    }

    /// Prints the warnings of a job, an export or an evaluation, each of them once.
    pub fn warn_of(&mut self, body: &Value) {
        for warning in body["warnings"].as_array().into_iter().flatten() {
            self.display.warn(&said(warning.get("message").unwrap_or(warning)));
        }
    }

    /// Shows the progress of a job, an export or an evaluation.
    pub fn show(&mut self, body: &Value) {
        self.warn_of(body);
        if let Ok(progress) = serde_json::from_value(body["progress"].clone()) {
            self.display.show_progress(&progress);
        }
    }

    /// Repeats `attempt` until it gives a value. It goes on while the server is briefly unreachable.
    pub fn poll<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Server) -> Result<Option<T>>,
    ) -> Result<T> {
        self.last_answer = Instant::now();
        let outcome = loop {
            match attempt(self) {
                Ok(Some(value)) => break Ok(value),
                Ok(None) => self.last_answer = Instant::now(),
                Err(error) => {
                    let is_outage = error
                        .downcast_ref::<Message>()
                        .is_some_and(|own| own.kind == ErrorKind::Unavailable);
                    if !is_outage || self.last_answer.elapsed() > LONGEST_OUTAGE {
                        break Err(error);
                    }
                    self.display.warn(&msg!("client-retrying", seconds = LONGEST_OUTAGE.as_secs()));
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        };
        self.display.finish(&Default::default());
        outcome
    }

    /// Returns whether background work is done, or the error with which it has failed.
    pub fn is_done(&mut self, work: &Value) -> Result<bool, Message> {
        self.show(work);
        match work["status"].as_str() {
            Some("failed") => Err(said(&work["error"]).with_kind(ErrorKind::Failed)),
            status => Ok(status == Some("done")),
        }
    }
}
