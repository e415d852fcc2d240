//! Calls the Hub's `resolve` route, and explains its refusals.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Body;
use ureq::http::{Method, Response};
use url::Url;

use crate::io::http::header;
use crate::io::hub::client::{Client, FileMetadata};
use crate::io::hub::is_plain;
use crate::msg;
use crate::util::i18n::Message;

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// A file of one commit.
pub struct Blob {
    pub file: FileMetadata,
    pub commit: String,
    /// The blob's name in the cache: for a large file, its SHA-256.
    pub etag: String,
}

/// What the Hub says of a file in a repository that exists.
pub enum Located {
    Found(Blob),
    /// The commit is there only if the Hub itself has said that this commit lacks the file. A mirror
    /// or a proxy may answer 404 for other reasons.
    Absent {
        commit: Option<String>,
    },
}

/// Returns a header's value if it is safe as a file's name.
fn file_name(value: Option<&str>) -> Option<String> {
    let name = value?.trim_start_matches("W/").trim_matches('"');
    (is_plain(name) && !name.contains('/')).then(|| name.to_owned())
}

/// Fetches a file's metadata.
pub fn locate(client: &Client, id: &str, revision: &str, name: &str) -> Result<Located, Message> {
    let name = utf8_percent_encode(name, IN_PATH);
    let url = client.url(&format!("{id}/resolve/{}/{name}", revision.replace('/', "%2F")))?;
    let (url, mut response) = client.request(Method::HEAD, url, 0)?;
    match (response.status().as_u16(), header(&response, "x-error-code")) {
        (200..=399, _) => describe(client, id, url, &response).map(Located::Found),
        (_, Some("RevisionNotFound")) => Err(msg!("hub-no-revision", id = id, revision = revision)),
        (_, Some("EntryNotFound")) => {
            Ok(Located::Absent { commit: file_name(header(&response, "x-repo-commit")) })
        }
        (404, None) => Ok(Located::Absent { commit: None }),
        _ => Err(client.refusal(id, &mut response)),
    }
}

fn describe(
    client: &Client,
    id: &str,
    url: Url,
    response: &Response<Body>,
) -> Result<Blob, Message> {
    let name = |value| {
        file_name(value)
            .ok_or_else(|| client.unreachable("the answer has no ETag or X-Repo-Commit"))
    };
    let own_length = header(response, "content-length").filter(|_| response.status().is_success());
    let commit = name(header(response, "x-repo-commit"))?;
    let etag = name(header(response, "x-linked-etag").or(header(response, "etag")))?;
    let bytes = header(response, "x-linked-size").or(own_length);
    let file = FileMetadata {
        repo: id.to_owned(),
        url,
        sha256: Some(etag.clone()).filter(|etag| etag.len() == 64),
        bytes: bytes.and_then(|bytes| bytes.parse().ok()),
    };
    Ok(Blob { file, commit, etag })
}

/// Explains an answer that gives no access to a repository.
pub fn refusal(client: &Client, id: &str, response: &mut Response<Body>) -> Message {
    let endpoint = client.shown();
    let reason = header(response, "x-error-message");
    match (response.status().as_u16(), header(response, "x-error-code")) {
        (_, Some("GatedRepo")) => msg!("hub-gated", id = id, endpoint = endpoint),
        (401, _) if reason.is_some_and(|reason| reason.starts_with("Invalid credentials")) => {
            msg!("hub-bad-token", endpoint = endpoint)
        }
        // A token without the right to read gated repositories gets a 403 with no code, and so
        // does a gated repository behind a mirror that drops the Hub's headers.
        (403, code) if code != Some("RepoNotFound") => {
            let detail = client.quoted(reason.unwrap_or("HTTP 403"));
            msg!("hub-forbidden", id = id, endpoint = endpoint, detail = detail)
        }
        (401 | 403 | 404, _) => match id.strip_prefix("datasets/") {
            Some(id) => msg!("hub-no-dataset", id = id, endpoint = endpoint),
            None => msg!("hub-no-model", id = id, endpoint = endpoint),
        },
        (status, _) => client.unreachable(format!("HTTP {status}")),
    }
}
