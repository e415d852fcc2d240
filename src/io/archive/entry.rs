//! Reads one file of an archive, wherever it is stored, from any thread.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Zipped;
use crate::io::files::{unreadable, unwritable};
use crate::io::hub::{OnProgress, Repo};
use crate::util::i18n::Message;

/// The most that is read into memory at once. No image is expected to be larger.
const MAX_WHOLE_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct Entry {
    /// The path within the archive, with `/` as its separator.
    pub name: String,
    pub(super) storage: Storage,
}

#[derive(Clone)]
pub(super) enum Storage {
    Disk(PathBuf),
    InZip(Arc<Zipped>, usize),
    Hub(Arc<Repo>, String),
    BuiltIn(&'static str),
    Shape(u64),
    Memory(Arc<[u8]>),
    Spooled(Arc<File>, Range<u64>),
}

impl std::fmt::Debug for Entry {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.name.fmt(formatter)
    }
}

/// Entries are compared by name, which is unique within one archive.
impl PartialEq for Entry {
    fn eq(&self, other: &Entry) -> bool {
        self.name == other.name
    }
}

impl Entry {
    pub(super) fn new(name: impl Into<String>, storage: Storage) -> Entry {
        Entry { name: name.into(), storage }
    }

    pub fn in_memory(name: String, bytes: Vec<u8>) -> Entry {
        Entry { name, storage: Storage::Memory(bytes.into()) }
    }

    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// Returns the extension in lower case, ignoring a final `.gz`.
    pub fn extension(&self) -> String {
        let name = self.file_name().to_lowercase();
        name.trim_end_matches(".gz")
            .rsplit_once('.')
            .map(|(_, extension)| extension.to_owned())
            .unwrap_or_default()
    }

    pub fn needs_download(&self) -> bool {
        matches!(&self.storage, Storage::Hub(repo, name) if repo.cached(name).is_none())
    }

    /// Downloads a Hub file unless it is cached, and returns its path.
    pub fn download(&self, on_progress: OnProgress) -> Result<PathBuf, Message> {
        let Storage::Hub(repo, name) = &self.storage else {
            unreachable!("only the Hub's files need a download")
        };
        repo.require_listed(name, on_progress)
    }

    pub fn stream(&self) -> Result<Box<dyn Read>, Message> {
        Ok(match &self.storage {
            Storage::Disk(_) | Storage::Hub(..) => Box::new(self.seekable()?),
            Storage::InZip(zip, index) if !zip.is_small(*index) => {
                Box::new(zip.stream(*index).map_err(|error| self.unreadable(error))?)
            }
            _ => Box::new(Cursor::new(self.read()?)),
        })
    }

    /// Opens the entry as a file. An entry that is no file on disk is copied to a temporary one.
    pub fn seekable(&self) -> Result<File, Message> {
        let path = match &self.storage {
            Storage::Disk(path) => return crate::io::allowed_paths::open(path),
            Storage::Hub(..) => self.download(&mut |_, _| Ok(()))?,
            _ => {
                let mut bytes = self.stream()?;
                let mut copy = temporary_file()?;
                io::copy(&mut bytes, &mut copy)
                    .and_then(|_| copy.rewind())
                    .map_err(|error| self.unreadable(error))?;
                return Ok(copy);
            }
        };
        File::open(&path).map_err(|error| unreadable(&path, error))
    }

    /// Returns the first bytes, which identify the format.
    pub fn magic(&self) -> Result<Vec<u8>, Message> {
        let mut start = Vec::new();
        self.stream()?.take(8).read_to_end(&mut start).map_err(|error| self.unreadable(error))?;
        Ok(start)
    }

    /// Reads the whole of a small file.
    pub fn read(&self) -> Result<Vec<u8>, Message> {
        let mut bytes = Vec::new();
        let outcome = match &self.storage {
            Storage::Disk(_) | Storage::Hub(..) => {
                self.seekable()?.take(MAX_WHOLE_BYTES).read_to_end(&mut bytes).map(drop)
            }
            Storage::InZip(zip, index) => zip.read(*index, MAX_WHOLE_BYTES, &mut bytes),
            Storage::BuiltIn(text) => bytes.write_all(text.as_bytes()),
            Storage::Shape(number) => {
                crate::io::samples::shapes::file(*number).map(|file| bytes = file)
            }
            Storage::Memory(held) => bytes.write_all(held),
            Storage::Spooled(file, range) => {
                bytes.resize((range.end - range.start) as usize, 0);
                file.read_exact_at(&mut bytes, range.start)
            }
        };
        outcome.map(|()| bytes).map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, error: io::Error) -> Message {
        unreadable(self.name.as_ref(), error)
    }
}

fn temporary_file() -> Result<File, Message> {
    tempfile::tempfile().map_err(|error| unwritable(&std::env::temp_dir(), error))
}

/// A temporary file that takes over the files held in memory, such as the images inside a Parquet
/// file.
#[derive(Default)]
pub struct Spool {
    file: Option<Arc<File>>,
    length: u64,
}

impl Spool {
    pub fn keep(&mut self, entry: Entry) -> Result<Entry, Message> {
        let Storage::Memory(bytes) = &entry.storage else { return Ok(entry) };
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(temporary_file()?)),
        };
        let range = self.length..self.length + bytes.len() as u64;
        file.write_all_at(bytes, range.start)
            .map_err(|error| unwritable(&std::env::temp_dir(), error))?;
        self.length = range.end;
        Ok(Entry { name: entry.name, storage: Storage::Spooled(Arc::clone(file), range) })
    }
}
