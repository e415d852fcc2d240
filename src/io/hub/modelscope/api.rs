//! Lists a repository through ModelScope's API, and explains its refusals.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use ureq::Body;
use ureq::http::{Method, Response};
use url::Url;

use crate::io::hub::client::{Client, FileMetadata};
use crate::io::hub::is_relative;
use crate::msg;
use crate::util::i18n::Message;
use crate::util::limits::limits;

/// The server cuts a model's listing off at this many entries, and says nothing of it.
const MAX_MODEL_ENTRIES: usize = 3000;
/// A dataset's listing comes in pages. The Python client asks for pages of this size.
const PAGE_SIZE: usize = 200;

#[derive(Clone, Copy)]
pub enum Kind {
    Model,
    Dataset,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Model => "model",
            Kind::Dataset => "dataset",
        }
    }
}

/// Names one revision of a repository.
pub struct Address {
    pub kind: Kind,
    pub id: String,
    pub revision: String,
}

/// The files of a revision, by their paths.
pub type Listing = BTreeMap<String, File>;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct File {
    pub bytes: Option<u64>,
    pub sha256: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    /// A failure may come with status 200.
    success: Option<bool>,
    data: Page,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    files: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    path: String,
    r#type: Option<String>,
    size: Option<u64>,
    sha256: Option<String>,
}

impl Entry {
    fn is_folder(&self) -> bool {
        self.r#type.as_deref() == Some("tree")
    }
}

impl Address {
    pub fn list(&self, client: &Client) -> Result<Listing, Message> {
        let entries = match self.kind {
            Kind::Model => self.model_entries(client)?,
            Kind::Dataset => self.dataset_entries(client)?,
        };
        let files =
            entries.into_iter().filter(|entry| !entry.is_folder() && is_relative(&entry.path));
        let describe = |Entry { path, size, sha256, .. }| {
            (path, File { bytes: size, sha256: sha256.filter(|digest| !digest.is_empty()) })
        };
        Ok(files.map(describe).collect())
    }

    pub fn locate(
        &self,
        client: &Client,
        name: &str,
        file: &File,
    ) -> Result<FileMetadata, Message> {
        Ok(FileMetadata {
            repo: self.repo(),
            url: self.url(client, "repo", &[("FilePath", name)])?,
            sha256: file.sha256.clone(),
            bytes: file.bytes,
        })
    }

    /// Lists a model. Where the listing is cut off, the top level and each folder in it are listed
    /// by themselves.
    fn model_entries(&self, client: &Client) -> Result<Vec<Entry>, Message> {
        let list = |query: &[(&str, &str)]| self.page(client, "repo/files", query);
        let mut entries = list(&[("Recursive", "True")])?;
        if entries.len() >= MAX_MODEL_ENTRIES {
            for entry in list(&[("Recursive", "False")])? {
                match entry.is_folder() {
                    true => entries.extend(list(&[("Recursive", "True"), ("Root", &entry.path)])?),
                    false => entries.push(entry),
                }
            }
        }
        Ok(entries)
    }

    fn dataset_entries(&self, client: &Client) -> Result<Vec<Entry>, Message> {
        let mut entries: Vec<Entry> = Vec::new();
        loop {
            let [number, size] = [entries.len() / PAGE_SIZE + 1, PAGE_SIZE].map(|n| n.to_string());
            let query = [("Recursive", "True"), ("PageNumber", &*number), ("PageSize", &*size)];
            let page = self.page(client, "repo/tree", &query)?;
            if page.first().zip(entries.first()).is_some_and(|(one, first)| one.path == first.path)
            {
                return Err(client.unreachable("the pages of the file listing repeat"));
            }
            let is_last = page.len() != PAGE_SIZE;
            entries.extend(page);
            if is_last {
                return Ok(entries);
            }
            if entries.len() > limits().max_entries {
                return Err(msg!("limit-entries", path = &self.id, limit = limits().max_entries));
            }
        }
    }

    fn page(
        &self,
        client: &Client,
        route: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<Entry>, Message> {
        let (_, mut response) = client.request(Method::GET, self.url(client, route, query)?, 0)?;
        match response.status().as_u16() {
            200 => {}
            // A missing revision gets the same status as a missing repository.
            404 if self.revision != super::SPEC.default_revision => {
                return Err(msg!(
                    "modelscope-no-revision",
                    id = &self.id,
                    revision = &self.revision
                ));
            }
            _ => return Err(client.refusal(&self.repo(), &mut response)),
        }
        let body = client.read_body(&mut response)?;
        let detail = match serde_json::from_slice(&body) {
            Ok(Answer { success: Some(false), .. }) => "the listing failed".to_owned(),
            Ok(Answer { data, .. }) => return Ok(data.files.unwrap_or_default()),
            Err(error) => error.to_string(),
        };
        Err(client.unreachable(explanation(client, &body).unwrap_or(detail)))
    }

    fn url(&self, client: &Client, route: &str, query: &[(&str, &str)]) -> Result<Url, Message> {
        let mut url = client.url(&format!("api/v1/{}s/{}/{route}", self.kind.name(), self.id))?;
        url.query_pairs_mut().append_pair("Revision", &self.revision).extend_pairs(query);
        Ok(url)
    }

    fn repo(&self) -> String {
        match self.kind {
            Kind::Model => self.id.clone(),
            Kind::Dataset => format!("datasets/{}", self.id),
        }
    }
}

/// Returns the server's own words for a failure.
fn explanation(client: &Client, body: &[u8]) -> Option<String> {
    let body: Value = serde_json::from_slice(body).ok()?;
    let text = body["Message"].as_str().filter(|text| !text.is_empty())?;
    Some(client.quoted(text))
}

pub fn refusal(client: &Client, repo: &str, response: &mut Response<Body>) -> Message {
    let endpoint = client.shown();
    let status = response.status().as_u16();
    let said = client.read_body(response).ok().and_then(|body| explanation(client, &body));
    let detail = said.unwrap_or_else(|| format!("HTTP {status}"));
    match (status, repo.strip_prefix("datasets/")) {
        (401 | 403, id) => {
            let id = id.unwrap_or(repo);
            msg!("modelscope-forbidden", id = id, endpoint = endpoint, detail = detail)
        }
        (404, Some(id)) => msg!("modelscope-no-dataset", id = id, endpoint = endpoint),
        (404, None) => msg!("modelscope-no-model", id = repo, endpoint = endpoint),
        _ => client.unreachable(detail),
    }
}
