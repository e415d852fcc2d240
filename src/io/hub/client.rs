//! Sends requests to the Hub, with its token, redirects and retries, and calls its `resolve` route.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{Method, Request, Response};
use ureq::{Agent, Body};
use url::Url;

use super::retry::Backoff;
use super::settings;
use crate::io::http::{self, header, without_credentials};
use crate::msg;
use crate::util::i18n::{ErrorKind, Message};

const MAX_REDIRECTS: u32 = 10;
const MAX_DETAIL_CHARS: usize = 300;
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    /// A failed connection is retried only once the Hub has answered, so that a machine without a
    /// network turns to its cache at once.
    has_answered: Arc<AtomicBool>,
}

/// A file as the Hub describes it.
pub struct FileMetadata {
    /// The repository's id as a URL has it.
    pub repo: String,
    pub url: Url,
    pub commit: String,
    /// The blob's name in the cache: for a large file, its SHA-256.
    pub etag: String,
    pub bytes: Option<u64>,
}

/// What the Hub says of a file in a repository that exists.
pub enum Located {
    Found(FileMetadata),
    /// The commit is there only if the Hub itself has said that this commit lacks the file. A mirror
    /// or a proxy may answer 404 for other reasons.
    Absent {
        commit: Option<String>,
    },
}

/// Returns a header's value if it is safe as a file's name.
fn file_name(value: Option<&str>) -> Option<String> {
    let name = value?.trim_start_matches("W/").trim_matches('"');
    (super::is_plain(name) && !name.contains('/')).then(|| name.to_owned())
}

impl Client {
    pub fn from_env() -> Result<Client, Message> {
        if settings::is_offline() {
            return Err(msg!("hub-offline"));
        }
        Ok(Client {
            agent: http::agent(),
            endpoint: settings::endpoint(),
            token: settings::token(),
            has_answered: Arc::default(),
        })
    }

    /// Returns the URL of a path below the endpoint.
    pub fn url(&self, path: &str) -> Result<Url, Message> {
        Url::parse(&format!("{}/{path}", self.endpoint)).map_err(|error| self.unreachable(error))
    }

    /// Fetches a file's metadata.
    pub fn locate(&self, id: &str, revision: &str, name: &str) -> Result<Located, Message> {
        let name = utf8_percent_encode(name, IN_PATH);
        let url = self.url(&format!("{id}/resolve/{}/{name}", revision.replace('/', "%2F")))?;
        let (url, response) = self.request(Method::HEAD, url, 0)?;
        match (response.status().as_u16(), header(&response, "x-error-code")) {
            (200..=399, _) => self.describe(id, url, &response).map(Located::Found),
            (_, Some("RevisionNotFound")) => {
                Err(msg!("hub-no-revision", id = id, revision = revision))
            }
            (_, Some("EntryNotFound")) => {
                Ok(Located::Absent { commit: file_name(header(&response, "x-repo-commit")) })
            }
            (404, None) => Ok(Located::Absent { commit: None }),
            _ => Err(self.refusal(id, &response)),
        }
    }

    fn describe(
        &self,
        id: &str,
        url: Url,
        response: &Response<Body>,
    ) -> Result<FileMetadata, Message> {
        let name = |value| {
            file_name(value)
                .ok_or_else(|| self.unreachable("the answer has no ETag or X-Repo-Commit"))
        };
        let own_length =
            header(response, "content-length").filter(|_| response.status().is_success());
        Ok(FileMetadata {
            repo: id.to_owned(),
            commit: name(header(response, "x-repo-commit"))?,
            etag: name(header(response, "x-linked-etag").or(header(response, "etag")))?,
            bytes: header(response, "x-linked-size")
                .or(own_length)
                .and_then(|bytes| bytes.parse().ok()),
            url,
        })
    }

    /// Requests the file from byte `start` on. A server that ignores ranges sends all of it, with
    /// status 200.
    pub fn get(&self, file: &FileMetadata, start: u64) -> Result<Response<Body>, Message> {
        let (url, response) = self.request(Method::GET, file.url.clone(), start)?;
        match response.status().as_u16() {
            200..=299 => Ok(response),
            401 | 403 if self.is_endpoint(&url) => Err(self.refusal(&file.repo, &response)),
            status => Err(self.unreachable(format!("HTTP {status}"))),
        }
    }

    /// Explains an answer that gives no access to a repository.
    pub fn refusal(&self, id: &str, response: &Response<Body>) -> Message {
        let endpoint = self.shown();
        let reason = header(response, "x-error-message");
        match (response.status().as_u16(), header(response, "x-error-code")) {
            (_, Some("GatedRepo")) => msg!("hub-gated", id = id, endpoint = endpoint),
            (401, _) if reason.is_some_and(|reason| reason.starts_with("Invalid credentials")) => {
                msg!("hub-bad-token", endpoint = endpoint)
            }
            // A token without the right to read gated repositories gets a 403 with no code, and so
            // does a gated repository behind a mirror that drops the Hub's headers.
            (403, code) if code != Some("RepoNotFound") => {
                let detail = reason.unwrap_or("HTTP 403").chars().take(MAX_DETAIL_CHARS);
                let detail = String::from_iter(detail);
                msg!("hub-forbidden", id = id, endpoint = endpoint, detail = detail)
            }
            (401 | 403 | 404, _) => match id.strip_prefix("datasets/") {
                Some(id) => msg!("hub-no-dataset", id = id, endpoint = endpoint),
                None => msg!("hub-no-model", id = id, endpoint = endpoint),
            },
            (status, _) => self.unreachable(format!("HTTP {status}")),
        }
    }

    /// Follows redirects, and returns the last URL with its answer. `start` is the first byte that
    /// is wanted.
    pub fn request(
        &self,
        method: Method,
        mut url: Url,
        start: u64,
    ) -> Result<(Url, Response<Body>), Message> {
        for _ in 0..MAX_REDIRECTS {
            let response = self.send_with_retries(&method, &url, start)?;
            // A large file redirects to storage, and only this answer describes it.
            let describes_file = |to: &str| {
                method == Method::HEAD
                    && header(&response, "x-linked-etag").is_some()
                    && (header(&response, "x-linked-size").is_some() || !to.starts_with('/'))
            };
            let Some(to) = header(&response, "location")
                .filter(|to| response.status().is_redirection() && !describes_file(to))
            else {
                return Ok((url, response));
            };
            url = url.join(to).map_err(|error| self.unreachable(error))?;
        }
        Err(self.unreachable("too many redirects"))
    }

    fn send_with_retries(
        &self,
        method: &Method,
        url: &Url,
        start: u64,
    ) -> Result<Response<Body>, Message> {
        let mut backoff = Backoff::default();
        loop {
            let answer = self.send(method, url, start);
            self.has_answered.fetch_or(answer.is_ok(), Ordering::Relaxed);
            let (detail, asked) = match answer {
                Ok(response) if http::is_transient(&response) => {
                    (format!("HTTP {}", response.status().as_u16()), http::retry_after(&response))
                }
                Ok(response) => return Ok(response),
                Err(error) => (without_credentials(&error.to_string()), None),
            };
            if !(self.has_answered.load(Ordering::Relaxed) && backoff.wait(&detail, asked)) {
                return Err(self.unreachable(detail));
            }
        }
    }

    fn send(&self, method: &Method, url: &Url, start: u64) -> Result<Response<Body>, ureq::Error> {
        let mut request = Request::builder()
            .method(method)
            .uri(url.as_str())
            .header("accept-encoding", "identity");
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        if let Some(token) = self.token.as_ref().filter(|_| self.is_endpoint(url)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let timeout = settings::timeout(method).or(self.agent.config().timeout_per_read());
        let config = self.agent.configure_request(request.body(())?);
        self.agent.run(config.max_redirects(0).timeout_per_read(timeout).build())
    }

    /// Whether a URL has the endpoint's scheme, host and port, or only moves the endpoint from
    /// HTTP's default port to that of HTTPS. No other URL gets the token.
    fn is_endpoint(&self, url: &Url) -> bool {
        Url::parse(&self.endpoint).is_ok_and(|own| {
            let is_upgrade = url.scheme() == "https"
                && url.host() == own.host()
                && url.port().or(own.port()).is_none();
            url.origin() == own.origin() || is_upgrade
        })
    }

    /// Returns the endpoint for messages, without the password that a mirror's URL may hold.
    fn shown(&self) -> String {
        without_credentials(&self.endpoint)
    }

    pub fn unreachable(&self, detail: impl ToString) -> Message {
        msg!(
            "hub-unreachable",
            endpoint = self.shown(),
            detail = without_credentials(&detail.to_string())
        )
        .with_kind(ErrorKind::Unavailable)
    }
}
