//! Fetches the files of a Hugging Face repository into the cache layout of the Python clients.
//!
//! The `hf-hub` crate always takes large files from Xet storage, around an `HF_ENDPOINT` mirror,
//! and cannot continue a broken download. Both matter most to the users who need a mirror.

mod client;
mod dataset;
mod download;

use std::fs;
use std::path::{Path, PathBuf};

use crate::io::files::{self, unwritable};
use crate::msg;
use crate::util::env::env_var;
use crate::util::i18n::Message;
use client::Client;
pub use dataset::DatasetPath;
pub use download::OnProgress;

/// One commit of a repository.
#[derive(Clone)]
pub struct Repo {
    /// The id as a URL has it, so a dataset's begins with `datasets/`.
    id: String,
    commit: String,
    folder: PathBuf,
    /// The client, or the reason why only the cache can be used.
    hub: Result<Client, Message>,
}

fn home() -> PathBuf {
    env_var("HF_HOME").map_or_else(
        || crate::util::env::xdg_folder("XDG_CACHE_HOME", ".cache").join("huggingface"),
        |home| files::absolute(&home),
    )
}

/// Returns the files in which the Python clients keep the active token and all stored tokens.
pub fn token_files() -> [PathBuf; 2] {
    ["token", "stored_tokens"].map(|name| home().join(name))
}

/// Returns a repository's cache folder. `kind` is `models` or `datasets`.
fn cache_folder(kind: &str, id: &str) -> PathBuf {
    let cache =
        env_var("HF_HUB_CACHE").map_or_else(|| home().join("hub"), |cache| files::absolute(&cache));
    cache.join(format!("{kind}--{}", id.replace('/', "--")))
}

/// Whether a file's name stays below the cache.
fn is_relative(name: &str) -> bool {
    name.split('/').all(|part| !["", ".", ".."].contains(&part))
}

/// Whether each part of a name is safe both in a URL and as a path below the cache.
fn is_plain(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    name.split('/')
        .all(|part| !part.is_empty() && !part.starts_with('.') && part.chars().all(allowed))
}

pub fn is_repo_id(name: &str) -> bool {
    is_plain(name) && name.matches('/').count() <= 1 && name.len() <= 200
}

impl Repo {
    /// Resolves the revision by asking for `anchor`, a file that the repository must hold.
    pub fn open(id: &str, revision: &str, anchor: &str) -> Result<Repo, Message> {
        if !is_plain(revision) {
            return Err(msg!("hub-no-revision", id = id, revision = revision));
        }
        let folder = cache_folder("models", id);
        let reference = folder.join("refs").join(revision);
        let known = fs::read_to_string(&reference)
            .map_or(revision.to_owned(), |commit| commit.trim().to_owned());

        let online = Client::from_env().and_then(|client| {
            let file = client.locate(id, revision, anchor)?;
            Ok((
                client,
                file.ok_or_else(|| msg!("model-file-missing", model = id, file = anchor))?.commit,
            ))
        });
        let (hub, commit) = match online {
            Ok((client, commit)) => (Ok(client), commit),
            Err(reason) if folder.join("snapshots").join(&known).join(anchor).exists() => {
                (Err(reason), known.clone())
            }
            Err(reason) => return Err(reason),
        };
        if commit != known {
            write_making_folders(&reference, &commit)?;
        }
        Ok(Repo { id: id.to_owned(), commit, folder, hub })
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    /// Returns the reason why uncached files cannot be fetched, if there is one.
    pub fn unreachable(&self) -> Option<&Message> {
        self.hub.as_ref().err()
    }

    pub fn cached(&self, name: &str) -> Option<PathBuf> {
        Some(self.snapshot_path(name)).filter(|path| path.exists())
    }

    pub fn has(&self, name: &str) -> Result<bool, Message> {
        Ok(self.cached(name).is_some() || self.locate(name)?.is_some())
    }

    /// Returns the file's path in the cache, after downloading it if needed, or `None` if there is
    /// no such file.
    pub fn fetch(&self, name: &str, on_progress: OnProgress) -> Result<Option<PathBuf>, Message> {
        if let Some(path) = self.cached(name) {
            return Ok(Some(path));
        }
        let Some((client, remote)) = self.locate(name)? else { return Ok(None) };
        download::into_blobs(client, &remote, &self.folder, on_progress)?;

        let path = self.snapshot_path(name);
        let blob = Path::new(&"../".repeat(2 + name.matches('/').count()))
            .join("blobs")
            .join(&remote.etag);
        let linked = make_parent(&path).and_then(|()| std::os::unix::fs::symlink(blob, &path));
        match linked {
            // Another process may have fetched it meanwhile.
            Err(error) if !path.exists() => Err(unwritable(&path, error)),
            _ => Ok(Some(path)),
        }
    }

    fn snapshot_path(&self, name: &str) -> PathBuf {
        self.folder.join("snapshots").join(&self.commit).join(name)
    }

    fn locate(&self, name: &str) -> Result<Option<(&Client, client::FileMetadata)>, Message> {
        let known_absent = self.folder.join(".no_exist").join(&self.commit).join(name);
        let Ok(client) = &self.hub else { return Ok(None) };
        if !is_relative(name) || known_absent.exists() {
            return Ok(None);
        }
        let remote = client.locate(&self.id, &self.commit, name)?;
        if remote.is_none() {
            // The marker only saves a later request, so a read-only cache is no failure.
            write_making_folders(&known_absent, "").ok();
        }
        Ok(remote.map(|remote| (client, remote)))
    }
}

fn make_parent(path: &Path) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn write_making_folders(path: &Path, text: &str) -> Result<(), Message> {
    make_parent(path).and_then(|()| fs::write(path, text)).map_err(|error| unwritable(path, error))
}
