//! Recognises a `data_path` that names a Hub dataset, and lists that dataset's files.

use std::path::PathBuf;

use super::listing::Listing;
use super::{Client, OnProgress, Repo, cache_folder, is_repo_id};
use crate::io::files::absolute;
use crate::msg;
use crate::util::i18n::Message;

/// The revision in which the Hub keeps its own Parquet copy of a dataset.
const CONVERTED: &str = "refs/convert/parquet";

/// A dataset's `owner/name`, with the folder or file below it, which may be empty.
pub struct DatasetPath {
    pub id: String,
    pub below: String,
}

impl DatasetPath {
    /// Returns `None` for whatever could also be a local path, so that a mistyped path is not sent
    /// to the Hub.
    pub fn parse(typed: &str) -> Option<DatasetPath> {
        let marked = ["hf://datasets/", "https://huggingface.co/datasets/"]
            .iter()
            .find_map(|mark| typed.strip_prefix(mark));
        let mut parts = marked.unwrap_or(typed).trim_end_matches('/').splitn(3, '/');
        let owner = parts.next()?;
        let name = parts.next()?;
        let id = format!("{owner}/{name}");
        let may_be_local = || {
            absolute(owner).exists()
                || name.ends_with(".zip")
                || crate::io::extensions::is_data_file(name)
        };
        (is_repo_id(&id) && (marked.is_some() || !may_be_local()))
            .then(|| DatasetPath { id, below: parts.next().unwrap_or_default().to_owned() })
    }
}

/// Lists a dataset. One that has a loading script is taken from the Hub's Parquet copy.
fn list(client: &Client, id: &str, cached: Option<&Listing>) -> Result<Listing, Message> {
    let main = Listing::fetch(client, id, "main", cached)?
        .ok_or_else(|| msg!("hub-no-revision", id = id, revision = "main"))?;
    if !main.names.contains(&format!("{}.py", id.rsplit('/').next().unwrap_or_default())) {
        return Ok(main);
    }
    Ok(Listing::fetch(client, id, CONVERTED, cached)?.unwrap_or(main))
}

impl Repo {
    /// Opens a dataset repository, and returns it with the names of its files.
    pub fn open_dataset(id: &str) -> Result<(Repo, Vec<String>), Message> {
        let folder = cache_folder("datasets", id);
        let cached = Listing::read_cached(&folder);
        let online =
            Client::from_env().and_then(|client| Ok((list(&client, id, cached.as_ref())?, client)));
        let (hub, Listing { commit, names, .. }) = match online {
            Ok((listing, client)) => {
                if cached.as_ref() != Some(&listing) {
                    listing.write_to_cache(&folder)?;
                }
                (Ok(client), listing)
            }
            Err(reason) => (Err(reason.clone()), cached.ok_or(reason)?),
        };
        let id = format!("datasets/{id}");
        Ok((
            Repo { id, commit, folder, hub, unconfirmed: Default::default() },
            Vec::from_iter(names),
        ))
    }

    pub fn require_listed(&self, name: &str, on_progress: OnProgress) -> Result<PathBuf, Message> {
        let absent = || {
            self.unreachable()
                .cloned()
                .unwrap_or_else(|| msg!("hub-no-such-path", id = &self.id, path = name))
        };
        // The listing has the file, so a marker that says otherwise is left from a stray 404.
        if self.cached(name).is_none() {
            std::fs::remove_file(self.absence_marker(&self.commit, name)).ok();
        }
        self.fetch(name, on_progress)?.ok_or_else(absent)
    }
}
