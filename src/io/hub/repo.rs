//! Opens a repository on any hub, and reads it from the cache while that hub is out of reach.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::client::is_offline;
use super::{Hub, OnProgress, is_plain, is_relative};
use crate::msg;
use crate::util::i18n::{Message, list};

/// One revision of a repository, as one hub serves and caches it. Every name stays below the
/// snapshot's folder.
pub(super) trait Snapshot: Send + Sync {
    /// Returns the commit, on a hub that pins commits.
    fn commit(&self) -> Option<&str>;

    /// Returns the folder of the cache that holds the files under their own names.
    fn folder(&self) -> PathBuf;

    /// Returns the reason why uncached files cannot be fetched, if there is one.
    fn unreachable(&self) -> Option<&Message>;

    /// Returns a file's path if it needs no download.
    fn cached(&self, name: &str) -> Option<PathBuf>;

    /// Whether the hub has said, now or earlier, that there is no such file.
    fn is_known_absent(&self, name: &str) -> bool;

    fn has(&self, name: &str) -> Result<bool, Message>;

    /// Returns a file's path in the cache, after downloading it if needed, or `None` if it is not to
    /// be had.
    fn fetch(&self, name: &str, on_progress: OnProgress) -> Result<Option<PathBuf>, Message>;

    /// Fetches a file that the dataset's listing has.
    fn fetch_listed(
        &self,
        name: &str,
        on_progress: OnProgress,
    ) -> Result<Option<PathBuf>, Message> {
        self.fetch(name, on_progress)
    }
}

/// Says where a model's id is looked up.
#[derive(Clone, Copy)]
pub struct Revision<'a> {
    pub hub: Hub,
    /// A branch, a tag or a commit. Without one, the hub's default branch is taken.
    pub name: Option<&'a str>,
}

#[derive(Clone)]
pub struct Repo {
    /// The repository's id, after `datasets/` if it is a dataset.
    id: String,
    snapshot: Arc<dyn Snapshot>,
    /// These files were taken to be absent only because the hub could not be asked.
    unconfirmed: Arc<Mutex<BTreeSet<String>>>,
}

impl Repo {
    /// Opens a model. `anchor` is a file that the repository must hold.
    pub fn open_model(id: &str, revision: Revision, anchor: &str) -> Result<Repo, Message> {
        let hub = revision.hub.spec();
        let revision = revision.name.unwrap_or(hub.default_revision);
        if !is_plain(revision) {
            return Err(msg!("hub-no-revision", id = id, revision = revision));
        }
        let snapshot = (hub.open_model)(id, revision, anchor)?;
        Ok(Repo { id: id.to_owned(), snapshot, unconfirmed: Arc::default() })
    }

    /// Opens a dataset, and returns it with the names of its files.
    pub fn open_dataset(hub: Hub, id: &str) -> Result<(Repo, Vec<String>), Message> {
        let (snapshot, names) = (hub.spec().open_dataset)(id)?;
        Ok((Repo { id: format!("datasets/{id}"), snapshot, unconfirmed: Arc::default() }, names))
    }

    /// Returns the commit, on a hub that pins commits.
    pub fn commit(&self) -> Option<&str> {
        self.snapshot.commit()
    }

    /// Returns the folder of the cache that holds the files under their own names.
    pub fn folder(&self) -> PathBuf {
        self.snapshot.folder()
    }

    /// Returns the reason why uncached files cannot be fetched, if there is one.
    pub fn unreachable(&self) -> Option<&Message> {
        self.snapshot.unreachable()
    }

    /// Returns a warning that names the files which an outage has kept this from looking up. In
    /// offline mode, the user has said that the cache is all there is.
    pub fn outage_warning(&self) -> Option<Message> {
        let reason = self.unreachable().filter(|_| !is_offline())?.clone();
        let names = self.unconfirmed.lock().expect("no holder panics");
        (!names.is_empty()).then(|| {
            msg!("hub-files-unconfirmed", id = &self.id, files = list(&*names), reason = reason)
        })
    }

    /// Whether any file was taken to be absent only because the hub could not be asked.
    pub fn has_unconfirmed_files(&self) -> bool {
        !self.unconfirmed.lock().expect("no holder panics").is_empty()
    }

    /// Returns a file's path if it needs no download.
    pub fn cached(&self, name: &str) -> Option<PathBuf> {
        is_relative(name).then(|| self.snapshot.cached(name)).flatten()
    }

    pub fn has(&self, name: &str) -> Result<bool, Message> {
        let is_there = is_relative(name) && self.snapshot.has(name)?;
        if !is_there {
            self.note_missing(name);
        }
        Ok(is_there)
    }

    /// Returns the file's path in the cache, after downloading it if needed, or `None` if there is
    /// no such file.
    pub fn fetch(&self, name: &str, on_progress: OnProgress) -> Result<Option<PathBuf>, Message> {
        let path = if is_relative(name) { self.snapshot.fetch(name, on_progress)? } else { None };
        if path.is_none() {
            self.note_missing(name);
        }
        Ok(path)
    }

    /// Fetches a file that `open_dataset` has named.
    pub fn require_listed(&self, name: &str, on_progress: OnProgress) -> Result<PathBuf, Message> {
        self.snapshot.fetch_listed(name, on_progress)?.ok_or_else(|| {
            let absent = || msg!("hub-no-such-path", id = &self.id, path = name);
            self.unreachable().cloned().unwrap_or_else(absent)
        })
    }

    fn note_missing(&self, name: &str) {
        if self.unreachable().is_some() && !self.snapshot.is_known_absent(name) {
            self.unconfirmed.lock().expect("no holder panics").insert(name.to_owned());
        }
    }
}
