//! Makes a commit as `HfApi.create_commit` does without Xet: the Hub says which files are large, those
//! go to its Git LFS storage, and the others travel inside the commit.

use serde_json::{Value, json};
use ureq::http::Method;

use super::api::RepoId;
use super::lfs;
use crate::io::hub::OnProgress;
use crate::io::hub::call::Call;
use crate::io::hub::client::Client;
use crate::io::hub::upload::Upload;
use crate::msg;
use crate::util::i18n::Message;

/// The Hub tells text from binary files by this many of their first bytes.
const SAMPLE_BYTES: u64 = 512;
/// One request describes at most this many files.
pub(super) const BATCH_FILES: usize = 256;

pub fn commit(
    client: &Client,
    repo: RepoId,
    summary: &str,
    files: &[Upload],
    deleted: &[String],
    on_progress: OnProgress,
) -> Result<Option<String>, Message> {
    if let Some(card) = files.iter().find(|file| file.name == "README.md") {
        validate_card(client, repo, card)?;
    }
    let mut lines =
        vec![json!({"key": "header", "value": {"summary": summary, "description": ""}})];
    let mut large = Vec::new();
    for batch in files.chunks(BATCH_FILES) {
        for (file, is_large) in batch.iter().zip(which_are_large(client, repo, batch)?) {
            let Upload { name, bytes, sha256, .. } = file;
            lines.push(if is_large {
                large.push(file);
                let value = json!({"path": name, "algo": "sha256", "oid": sha256, "size": bytes});
                json!({"key": "lfsFile", "value": value})
            } else {
                let value =
                    json!({"content": file.base64(*bytes)?, "path": name, "encoding": "base64"});
                json!({"key": "file", "value": value})
            });
        }
    }
    lfs::upload(client, repo, &large, on_progress)?;
    lines.extend(deleted.iter().map(|name| json!({"key": "deletedFile", "value": {"path": name}})));
    let body = String::from_iter(lines.iter().map(|line| format!("{line}\n")));
    let url = client.url(&format!("{}/commit/main", repo.api_path()))?;
    let made =
        client.call_ok(Call::new(Method::POST, url).body("application/x-ndjson", body.into()))?;
    Ok(made["commitOid"].as_str().map(str::to_owned))
}

/// Has the Hub check a card's metadata, so that it does not refuse the commit after a long upload.
fn validate_card(client: &Client, repo: RepoId, card: &Upload) -> Result<(), Message> {
    let content = card.head(card.bytes)?;
    let body = json!({"content": String::from_utf8_lossy(&content), "repoType": repo.kind_name()});
    client.call_ok(Call::new(Method::POST, client.url("api/validate-yaml")?).json(&body)).map(drop)
}

fn which_are_large(client: &Client, repo: RepoId, files: &[Upload]) -> Result<Vec<bool>, Message> {
    let describe = |file: &Upload| {
        Ok(json!({"path": file.name, "sample": file.base64(SAMPLE_BYTES)?, "size": file.bytes}))
    };
    let described = files.iter().map(describe).collect::<Result<Value, Message>>()?;
    let url = client.url(&format!("{}/preupload/main", repo.api_path()))?;
    // With this flag, the Hub answers `xet` for a Xet V2 repository, which takes no LFS upload. Other
    // Xet-backed repositories accept LFS.
    let body = json!({"files": described, "supportsXetUploadMode": true});
    let answer = client.call_ok(Call::new(Method::POST, url).json(&body))?;
    let is_large = |file: &Upload| {
        let mut entries = answer["files"].as_array().into_iter().flatten();
        let entry = entries.find(|entry| entry["path"] == *file.name).unwrap_or(&Value::Null);
        match entry["uploadMode"].as_str() {
            _ if entry["shouldIgnore"] == true => {
                Err(msg!("push-ignored-file", id = repo.id, file = &file.name))
            }
            Some("regular") => Ok(false),
            // Storage takes no empty file.
            Some("lfs") => Ok(file.bytes > 0),
            Some("xet") => Err(msg!("push-needs-xet", id = repo.id)),
            _ => Err(client.unreachable(format!("no upload mode for {}", file.name))),
        }
    };
    files.iter().map(is_large).collect()
}
