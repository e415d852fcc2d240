//! Fetches the files of a Hugging Face repository into the cache layout of the Python clients.
//!
//! The `hf-hub` crate always takes large files from Xet storage, around an `HF_ENDPOINT` mirror,
//! and cannot continue a broken download. Both matter most to the users who need a mirror.

mod client;
mod dataset;
mod download;
mod listing;
mod retry;
mod settings;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::io::files::{self, unwritable};
use crate::msg;
use crate::util::i18n::{Message, list};
use client::{Client, Located};
pub use dataset::DatasetPath;
pub use download::OnProgress;
pub use retry::wait_out_outages;
pub use settings::token_files;

/// One commit of a repository.
#[derive(Clone)]
pub struct Repo {
    /// The id as a URL has it, so a dataset's begins with `datasets/`.
    id: String,
    commit: String,
    folder: PathBuf,
    /// The client, or the reason why only the cache can be used.
    hub: Result<Client, Message>,
    /// These files were taken to be absent only because the Hub could not be asked.
    unconfirmed: Arc<Mutex<BTreeSet<String>>>,
}

/// Returns a repository's cache folder. `kind` is `models` or `datasets`.
fn cache_folder(kind: &str, id: &str) -> PathBuf {
    settings::cache().join(format!("{kind}--{}", id.replace('/', "--")))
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

        let online =
            Client::from_env().and_then(|client| match client.locate(id, revision, anchor)? {
                Located::Found(file) => Ok((client, file.commit)),
                Located::Absent { .. } => {
                    Err(msg!("model-file-missing", model = id, file = anchor))
                }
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
        Ok(Repo { id: id.to_owned(), commit, folder, hub, unconfirmed: Arc::default() })
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    /// Returns the reason why uncached files cannot be fetched, if there is one.
    pub fn unreachable(&self) -> Option<&Message> {
        self.hub.as_ref().err()
    }

    /// Returns a warning that names the files which an outage has kept this from looking up. In
    /// offline mode, the user has said that the cache is all there is.
    pub fn outage_warning(&self) -> Option<Message> {
        let reason = self.unreachable().filter(|_| !settings::is_offline())?.clone();
        let names = self.unconfirmed.lock().expect("no holder panics");
        (!names.is_empty()).then(|| {
            msg!("hub-files-unconfirmed", id = &self.id, files = list(&*names), reason = reason)
        })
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
        let path = self.snapshot_path(name);
        let _lock = download::lock(&self.folder, &remote.etag)
            .map_err(|error| unwritable(&self.folder, error))?;
        // Another process may have fetched it meanwhile.
        if path.exists() {
            return Ok(Some(path));
        }
        let in_repo = Path::new("blobs").join(&remote.etag);
        let blob = self.folder.join(&in_repo);
        let is_new = !blob.exists();
        if is_new {
            download::into_blob(client, &remote, &blob, on_progress)?;
        }
        let place = || match (settings::uses_symlinks(), is_new) {
            (true, _) => {
                let up = "../".repeat(2 + name.matches('/').count());
                std::os::unix::fs::symlink(Path::new(&up).join(&in_repo), &path)
            }
            (false, true) => fs::rename(&blob, &path),
            // Another snapshot may link to a blob that was there before.
            (false, false) => files::replace(&path, |draft| fs::copy(&blob, draft).map(drop)),
        };
        match make_parent(&path).and_then(|()| place()) {
            // A link whose blob had been deleted is whole again.
            Err(error) if !path.exists() => Err(unwritable(&path, error)),
            _ => Ok(Some(path)),
        }
    }

    fn snapshot_path(&self, name: &str) -> PathBuf {
        self.folder.join("snapshots").join(&self.commit).join(name)
    }

    /// Returns the file that tells every client of the cache that a commit lacks `name`.
    fn absence_marker(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    fn locate(&self, name: &str) -> Result<Option<(&Client, client::FileMetadata)>, Message> {
        if !is_relative(name) || self.absence_marker(&self.commit, name).is_file() {
            return Ok(None);
        }
        let Ok(client) = &self.hub else {
            self.unconfirmed.lock().expect("no holder panics").insert(name.to_owned());
            return Ok(None);
        };
        match client.locate(&self.id, &self.commit, name)? {
            Located::Found(remote) => Ok(Some((client, remote))),
            Located::Absent { commit } => {
                if let Some(commit) = commit {
                    // The marker only saves a later request, so a read-only cache is no failure.
                    write_making_folders(&self.absence_marker(&commit, name), "").ok();
                }
                Ok(None)
            }
        }
    }
}

fn make_parent(path: &Path) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn write_making_folders(path: &Path, text: &str) -> Result<(), Message> {
    make_parent(path).and_then(|()| fs::write(path, text)).map_err(|error| unwritable(path, error))
}
