//! Finds a revision's files where ModelScope's Python client keeps them, and tells which are current.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::api::{Address, File, Listing};
use super::{SPEC, settings};
use crate::io::files::hex;
use crate::io::hub::{download, make_parent};

const LISTING_FILE: &str = "listing.json";

pub struct Cache {
    /// This holds the files under their own names.
    pub folder: PathBuf,
    /// This holds the last listing and the files' digests. It lies apart from the repository's own
    /// folder, whose mere existence makes the Python client ignore an older cache.
    records: PathBuf,
}

fn has_entries(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

/// Returns the folder in which a client before version 1.38 kept a repository, if today's client
/// would go on using it. `current` is the repository's folder in today's layout.
fn legacy_folder(root: &Path, kinds: &str, id: &str, current: &Path) -> Option<PathBuf> {
    let (owner, name) = id.split_once('/')?;
    let escaped = format!("{owner}/{}", name.replace('.', "___"));
    let first_used =
        |names: &[String]| names.iter().map(|name| root.join(name)).find(|path| has_entries(path));
    let usual = [format!("{kinds}/{escaped}"), format!("hub/{kinds}/{escaped}")];
    let oldest = [
        id.to_owned(),
        escaped.clone(),
        format!("hub/{id}"),
        format!("hub/{escaped}"),
        format!("{kinds}/{id}"),
    ];
    let takes_oldest = !has_entries(current) && !has_entries(&root.join(&usual[0]));
    takes_oldest.then(|| first_used(&oldest)).flatten().or_else(|| first_used(&usual))
}

/// Returns the file that the Python client locks while it downloads `name`.
pub fn lock_file(address: &Address, name: &str) -> PathBuf {
    let key = ["modelscope-hub-download-lock-v2", "file", address.kind.name(), &address.id, name];
    let digest = hex(Sha256::new().chain_update(key.join("\0")));
    settings::cache().join(format!(".lock/file_{digest}.lock"))
}

/// Identifies a file's content without reading it.
fn stamp(metadata: &Metadata) -> String {
    format!("{} {}.{} ", metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

/// Writes a record. It only saves later work, so a read-only cache is no failure. Its reader can tell
/// one that was cut short.
fn write_record(path: &Path, text: &str) {
    make_parent(path).and_then(|()| fs::write(path, text)).ok();
}

impl Cache {
    pub fn of(Address { kind, id, revision }: &Address) -> Cache {
        let root = settings::cache();
        let kinds = format!("{}s", kind.name());
        let repo = Path::new(&kinds).join(id.replace('/', "--"));
        // A legacy folder has room for one revision, which another one must not overwrite.
        let legacy = legacy_folder(&root, &kinds, id, &root.join(&repo))
            .filter(|_| revision == SPEC.default_revision);
        Cache {
            folder: legacy.unwrap_or_else(|| root.join(&repo).join("snapshots").join(revision)),
            records: root.join(".nibble").join(repo).join(revision),
        }
    }

    /// Lists the files on disk. A download that was begun counts, so that its file is missed.
    pub fn names(&self) -> Vec<String> {
        let entries = walkdir::WalkDir::new(&self.folder).into_iter().flatten();
        let name = |entry: walkdir::DirEntry| {
            let name = entry.path().strip_prefix(&self.folder).ok()?.to_str()?;
            Some(name.trim_end_matches(".incomplete").to_owned())
        };
        let files = entries.filter(|entry| entry.path().is_file());
        BTreeSet::from_iter(files.filter_map(name)).into_iter().collect()
    }

    pub fn read_listing(&self) -> Option<Listing> {
        serde_json::from_slice(&fs::read(self.records.join(LISTING_FILE)).ok()?).ok()
    }

    pub fn write_listing(&self, listing: &Listing) {
        if self.read_listing().as_ref() != Some(listing) {
            let json = serde_json::to_string(listing).expect("its keys are strings");
            write_record(&self.records.join(LISTING_FILE), &json);
        }
    }

    /// Whether the cached file may be the server's, as far as can be told without reading it.
    pub fn may_be_current(&self, name: &str, remote: &File) -> bool {
        let has_size = |own: Metadata| remote.bytes.is_none_or(|bytes| bytes == own.len());
        let digests = self.read_digest(name).zip(remote.sha256.as_ref());
        fs::metadata(self.folder.join(name)).is_ok_and(has_size)
            && digests.is_none_or(|(own, remote)| own == *remote)
    }

    /// Whether the cached file is the server's. A file that another client wrote is read once.
    pub fn is_current(&self, name: &str, remote: &File) -> bool {
        let compute = || {
            let digest = download::sha256(&self.folder.join(name)).ok()?;
            self.write_digest(name, &digest);
            Some(digest)
        };
        self.may_be_current(name, remote)
            && (remote.sha256.is_none() || self.read_digest(name).or_else(compute) == remote.sha256)
    }

    pub fn write_digest(&self, name: &str, sha256: &str) {
        if let Ok(metadata) = fs::metadata(self.folder.join(name)) {
            write_record(&self.digest_file(name), &(stamp(&metadata) + sha256 + "\n"));
        }
    }

    /// Returns the recorded digest, unless the file has changed since.
    fn read_digest(&self, name: &str) -> Option<String> {
        let stamp = stamp(&fs::metadata(self.folder.join(name)).ok()?);
        let record = fs::read_to_string(self.digest_file(name)).ok()?;
        Some(record.strip_prefix(&stamp)?.strip_suffix('\n')?.to_owned())
    }

    fn digest_file(&self, name: &str) -> PathBuf {
        self.records.join("sha256").join(name)
    }
}
