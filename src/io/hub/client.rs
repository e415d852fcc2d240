//! Calls the Hub's HTTP API: the `resolve` route and the description of a dataset.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use ureq::http::Response;
use ureq::{Agent, Body};

use crate::io::http::without_credentials;
use crate::msg;
use crate::util::env::env_var;
use crate::util::i18n::{ErrorKind, Message};

const MAX_REDIRECTS: u32 = 5;
const MAX_LISTING_BYTES: u64 = 128 << 20;
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

/// A file as the Hub describes it.
pub struct FileMetadata {
    pub url: String,
    pub commit: String,
    /// The blob's name in the cache: for a large file, its SHA-256.
    pub etag: String,
    pub bytes: Option<u64>,
}

#[derive(Deserialize)]
pub struct DatasetInfo {
    pub sha: String,
    pub siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
pub struct Sibling {
    pub rfilename: String,
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

impl Client {
    pub fn from_env() -> Result<Client, Message> {
        if env_var("HF_HUB_OFFLINE")
            .is_some_and(|flag| ["1", "true", "yes", "on"].contains(&&*flag.to_lowercase()))
        {
            return Err(msg!("hub-offline"));
        }
        let endpoint =
            env_var("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
        let token =
            env_var("HF_TOKEN").or_else(|| std::fs::read_to_string(&super::token_files()[0]).ok());
        Ok(Client {
            agent: crate::io::http::agent(),
            endpoint: endpoint.trim().trim_end_matches('/').to_owned(),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
        })
    }

    /// Fetches a file's metadata. Returns `None` if the repository exists but the file does not.
    pub fn locate(
        &self,
        id: &str,
        revision: &str,
        name: &str,
    ) -> Result<Option<FileMetadata>, Message> {
        let name = utf8_percent_encode(name, IN_PATH);
        let mut url =
            format!("{}/{id}/resolve/{}/{name}", self.endpoint, revision.replace('/', "%2F"));
        for _ in 0..MAX_REDIRECTS {
            let request =
                self.authorized(self.agent.head(&url), &url).config().max_redirects(0).build();
            let response = request.call().map_err(|error| self.unreachable(error))?;
            let moved =
                header(&response, "location").filter(|_| response.status().is_redirection());
            match (response.status().as_u16(), header(&response, "x-error-code"), moved) {
                // A large file redirects to storage, and only this answer describes it.
                (_, _, Some(to))
                    if header(&response, "x-linked-etag").is_none() || to.starts_with('/') =>
                {
                    let origin_end = url.match_indices('/').nth(2).map_or(0, |(at, _)| at);
                    url = if to.starts_with('/') {
                        format!("{}{to}", &url[..origin_end])
                    } else {
                        to.to_owned()
                    };
                }
                (200..=399, ..) => return self.describe(url, &response).map(Some),
                (_, Some("GatedRepo"), _) => {
                    return Err(msg!("hub-gated", id = id, endpoint = self.shown()));
                }
                (_, Some("RevisionNotFound"), _) => {
                    return Err(msg!("hub-no-revision", id = id, revision = revision));
                }
                (404, code, _) if code != Some("RepoNotFound") => return Ok(None),
                (401 | 403 | 404, ..) => {
                    return Err(msg!("hub-no-model", id = id, endpoint = self.shown()));
                }
                (status, ..) => return Err(self.unreachable(format!("HTTP {status}"))),
            }
        }
        Err(self.unreachable("too many redirects"))
    }

    /// Fetches a dataset's commit and file list. Returns `None` if it has no such revision.
    pub fn dataset_info(&self, id: &str, revision: &str) -> Result<Option<DatasetInfo>, Message> {
        let url = format!(
            "{}/api/datasets/{id}/revision/{}",
            self.endpoint,
            revision.replace('/', "%2F")
        );
        let mut response = self
            .authorized(self.agent.get(&url), &url)
            .call()
            .map_err(|error| self.unreachable(error))?;
        match (response.status().as_u16(), header(&response, "x-error-code")) {
            (200, _) => {
                let body = response.body_mut().with_config().limit(MAX_LISTING_BYTES);
                body.read_json().map(Some).map_err(|error| self.unreachable(error))
            }
            (_, Some("RevisionNotFound")) => Ok(None),
            (_, Some("GatedRepo")) => {
                Err(msg!("hub-gated", id = format!("datasets/{id}"), endpoint = self.shown()))
            }
            (401 | 403 | 404, _) => Err(msg!("hub-no-dataset", id = id, endpoint = self.shown())),
            (status, _) => Err(self.unreachable(format!("HTTP {status}"))),
        }
    }

    fn describe(&self, url: String, response: &Response<Body>) -> Result<FileMetadata, Message> {
        // The commit and the ETag become file names, so they must be safe as such.
        let name = |value: Option<&str>| {
            let name = value.unwrap_or_default().trim_start_matches("W/").trim_matches('"');
            let usable = super::is_plain(name) && !name.contains('/');
            usable
                .then(|| name.to_owned())
                .ok_or_else(|| self.unreachable("the answer has no ETag or X-Repo-Commit"))
        };
        let own_length =
            header(response, "content-length").filter(|_| response.status().is_success());
        Ok(FileMetadata {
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
    pub fn get(&self, url: &str, start: u64) -> Result<Response<Body>, Message> {
        let mut request = self.authorized(self.agent.get(url), url);
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let response = request.call().map_err(|error| self.unreachable(error))?;
        if !response.status().is_success() {
            return Err(self.unreachable(format!("HTTP {}", response.status().as_u16())));
        }
        Ok(response)
    }

    /// The token goes to the endpoint alone, never to a host that it redirects to.
    fn authorized<B>(
        &self,
        request: ureq::RequestBuilder<B>,
        url: &str,
    ) -> ureq::RequestBuilder<B> {
        let request = request.header("accept-encoding", "identity");
        match &self.token {
            Some(token) if url.starts_with(&format!("{}/", self.endpoint)) => {
                request.header("authorization", format!("Bearer {token}"))
            }
            _ => request,
        }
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
