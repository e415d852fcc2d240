//! Recognises a `data_path` that names a Hub dataset, and lists that dataset's files.

use std::fs;
use std::path::{Path, PathBuf};

use super::{
    Client, OnProgress, Repo, cache_folder, is_plain, is_relative, is_repo_id, write_making_folders,
};
use crate::io::files::absolute;
use crate::msg;
use crate::util::i18n::Message;

/// The revision in which the Hub keeps its own Parquet copy of a dataset.
const CONVERTED: &str = "refs/convert/parquet";
/// A cache file that lists the commit and then each file, one on each line. The cached files alone
/// do not show whether the dataset is complete.
const LISTING: &str = ".nibble-files";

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

/// Returns the commit, followed by the file names. A dataset that has a loading script is taken
/// from the Hub's Parquet copy.
fn list(client: &Client, id: &str) -> Result<Vec<String>, Message> {
    let mut info = client.dataset_info(id, "main")?;
    let script = format!("{}.py", id.rsplit('/').next().unwrap_or_default());
    if info.as_ref().is_some_and(|info| info.siblings.iter().any(|file| file.rfilename == script)) {
        info = client.dataset_info(id, CONVERTED)?.or(info);
    }
    let info = info.filter(|info| is_plain(&info.sha) && !info.sha.contains('/'));
    let info = info.ok_or_else(|| msg!("hub-no-revision", id = id, revision = "main"))?;
    let names = info.siblings.into_iter().map(|file| file.rfilename);
    Ok([info.sha]
        .into_iter()
        .chain(names.filter(|name| is_relative(name) && !name.contains('\n')))
        .collect())
}

fn listed_earlier(folder: &Path) -> Option<Vec<String>> {
    let text =
        fs::read_to_string(folder.join(LISTING)).ok().filter(|text| text.ends_with("\n\n"))?;
    Some(text.trim_end_matches('\n').split('\n').map(str::to_owned).collect())
}

impl Repo {
    /// Opens a dataset repository, and returns it with the names of its files.
    pub fn open_dataset(id: &str) -> Result<(Repo, Vec<String>), Message> {
        let folder = cache_folder("datasets", id);
        let earlier = listed_earlier(&folder);
        let (hub, mut names) =
            match Client::from_env().and_then(|client| Ok((list(&client, id)?, client))) {
                Ok((names, client)) => {
                    if earlier.as_ref() != Some(&names) {
                        // The empty line shows that the list is whole.
                        write_making_folders(&folder.join(LISTING), &(names.join("\n") + "\n\n"))?;
                    }
                    (Ok(client), names)
                }
                Err(reason) => (Err(reason.clone()), earlier.ok_or(reason)?),
            };
        Ok((Repo { id: format!("datasets/{id}"), commit: names.remove(0), folder, hub }, names))
    }

    pub fn require_listed(&self, name: &str, on_progress: OnProgress) -> Result<PathBuf, Message> {
        let absent = || {
            self.unreachable()
                .cloned()
                .unwrap_or_else(|| msg!("hub-no-such-path", id = &self.id, path = name))
        };
        self.fetch(name, on_progress)?.ok_or_else(absent)
    }
}
