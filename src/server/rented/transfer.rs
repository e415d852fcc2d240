//! Copies files through a repository, as blobs that are named after their SHA-256.
//!
//! A blob never changes, so a reader cannot mix two versions of a run, and no file's name has to
//! suit the Hub. Small files share blobs, since the Hub limits the number of files and of requests.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use nibble::io::allowed_paths;
use nibble::io::files::{ignore_missing, replace, unreadable, unwritable};
use nibble::io::hub::{OnProgress, Upload};
use nibble::msg;
use nibble::util::i18n::{Message, excerpt};
use serde::{Deserialize, Serialize};

use super::exchange::Exchange;

pub const BLOB_FOLDER: &str = "blobs/";
/// A shared blob is closed once it is this long.
const SHARED_BLOB_BYTES: u64 = 64 << 20;
/// A file of at least this length is a blob of its own.
const OWN_BLOB_BYTES: u64 = 1 << 20;
/// A run counts as finished once it has this file, so it is the last to arrive.
const LAST_FILE: &str = "summary.json";

/// This maps each file's relative path to its content.
pub type Manifest = BTreeMap<String, BlobRange>;
/// These are files to send, by their names in a manifest.
pub type Sources = BTreeMap<String, PathBuf>;

/// A range of a blob's bytes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct BlobRange {
    sha256: String,
    blob_bytes: u64,
    offset: u64,
    bytes: u64,
}

impl BlobRange {
    /// Returns the blob's path in the repository. Its extension puts it in Git LFS storage.
    pub fn blob(&self) -> String {
        format!("{BLOB_FOLDER}{}.bin", self.sha256)
    }
}

/// A file is taken to be unchanged while its length and its time of modification are.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp(u64, Option<SystemTime>);

impl Stamp {
    pub fn of(path: &Path) -> Option<Stamp> {
        path.metadata().ok().map(|file| Stamp(file.len(), file.modified().ok()))
    }
}

/// Files that are ready to be committed.
#[derive(Default)]
pub struct Packed {
    pub manifest: Manifest,
    pub blobs: Vec<Upload>,
}

impl Packed {
    /// Hashes files, and joins the small ones in `scratch`. The files must not change until they
    /// are committed.
    pub fn of(sources: &Sources, scratch: &Path, on_progress: OnProgress) -> Result<Self, Message> {
        let length = |path: &Path| path.metadata().map_or(0, |file| file.len());
        let total = sources.values().map(|path| length(path)).sum();
        let mut groups: Vec<(u64, Vec<(&String, &PathBuf)>)> = Vec::new();
        let (large, small): (Vec<_>, Vec<_>) =
            sources.iter().partition(|(_, path)| length(path) >= OWN_BLOB_BYTES);
        for file in small {
            if groups.last().is_none_or(|(bytes, _)| *bytes >= SHARED_BLOB_BYTES) {
                groups.push((0, Vec::new()));
            }
            let (bytes, files) = groups.last_mut().expect("there is an open group");
            *bytes += length(file.1);
            files.push(file);
        }
        let mut packed = Packed::default();
        let mut done = 0;
        for (_, files) in groups {
            let (path, lengths) = join(&files, scratch)?;
            done += packed.add(&path, lengths, &mut |own, _| on_progress(done + own, total))?;
        }
        for (name, path) in large {
            let lengths = vec![(name.clone(), length(path))];
            done += packed.add(path, lengths, &mut |own, _| on_progress(done + own, total))?;
        }
        Ok(packed)
    }

    /// Adds the blob at `path`, which holds files of these lengths in turn, and returns its length.
    fn add(
        &mut self,
        path: &Path,
        lengths: Vec<(String, u64)>,
        on_progress: OnProgress,
    ) -> Result<u64, Message> {
        let blob = Upload::of_file("", path, allowed_paths::open, on_progress)?;
        let whole =
            BlobRange { sha256: blob.sha256.clone(), blob_bytes: blob.bytes, offset: 0, bytes: 0 };
        let mut offset = 0;
        for (name, bytes) in lengths {
            self.manifest.insert(name, BlobRange { offset, bytes, ..whole.clone() });
            offset += bytes;
        }
        if self.blobs.iter().all(|other| other.sha256 != blob.sha256) {
            self.blobs.push(blob.renamed(whole.blob()));
        }
        Ok(offset)
    }
}

/// Writes files one after another to a new file in `scratch`, and returns that with their lengths.
fn join(
    files: &[(&String, &PathBuf)],
    scratch: &Path,
) -> Result<(PathBuf, Vec<(String, u64)>), Message> {
    let made = tempfile::NamedTempFile::new_in(scratch).and_then(|draft| Ok(draft.keep()?));
    let (mut joined, path) = made.map_err(|error| unwritable(scratch, error))?;
    let mut append = |&(name, source): &(&String, &PathBuf)| {
        let copied = io::copy(&mut allowed_paths::open(source)?, &mut joined);
        Ok((name.clone(), copied.map_err(|error| unwritable(&path, error))?))
    };
    let lengths = files.iter().map(&mut append).collect::<Result<_, Message>>()?;
    Ok((path, lengths))
}

/// Brings the files under `root` from the state `held` to the state `wanted`, short of removing any.
/// `held` follows each file that arrives.
pub fn receive(
    exchange: &Exchange,
    root: &Path,
    held: &mut Manifest,
    wanted: &Manifest,
    on_progress: OnProgress,
) -> Result<(), Message> {
    let mut changed =
        Vec::from_iter(wanted.iter().filter(|&(name, range)| held.get(name) != Some(range)));
    // The events are small, and must not arrive after the checkpoints that they lead up to.
    changed.sort_by_key(|&(name, range)| (name == LAST_FILE, range.blob_bytes, &range.sha256));
    let incoming = root.join(".incoming");
    for (name, range) in changed {
        let is_inside = Path::new(name).components().all(|own| matches!(own, Component::Normal(_)));
        if !is_inside || !range.sha256.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(msg!("rented-illegible", name = &exchange.id, detail = excerpt(name)));
        }
        let blob = incoming.join(&range.sha256);
        if !blob.exists() {
            fs::create_dir_all(&incoming).map_err(|error| unwritable(root, error))?;
            let content = (range.blob_bytes, &*range.sha256);
            exchange.api.download(exchange.repo(), &range.blob(), content, &blob, on_progress)?;
        }
        let target = root.join(name);
        extract(&blob, range, &target).map_err(|error| unwritable(&target, error))?;
        held.insert(name.clone(), range.clone());
    }
    ignore_missing(fs::remove_dir_all(&incoming)).map_err(|error| unreadable(&incoming, error))
}

fn extract(blob: &Path, range: &BlobRange, target: &Path) -> io::Result<()> {
    target.parent().map_or(Ok(()), fs::create_dir_all)?;
    if range.bytes >= OWN_BLOB_BYTES && range.bytes == range.blob_bytes {
        return fs::rename(blob, target);
    }
    let mut source = File::open(blob)?;
    source.seek(SeekFrom::Start(range.offset))?;
    let mut content = source.take(range.bytes);
    replace(target, |draft| io::copy(&mut content, &mut File::create(draft)?).map(drop))
}
