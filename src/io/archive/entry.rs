//! One file, wherever it is kept. Any thread may read it.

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

/// No picture is larger.
const MAX_WHOLE_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct Entry {
    /// Relative, with `/` between the parts.
    pub name: String,
    pub(super) place: Place,
}

#[derive(Clone)]
pub(super) enum Place {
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

/// Within one archive, its name tells it from the others.
impl PartialEq for Entry {
    fn eq(&self, other: &Entry) -> bool {
        self.name == other.name
    }
}

impl Entry {
    pub(super) fn new(name: impl Into<String>, place: Place) -> Entry {
        Entry { name: name.into(), place }
    }

    pub fn in_memory(name: String, bytes: Vec<u8>) -> Entry {
        Entry { name, place: Place::Memory(bytes.into()) }
    }

    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// In lower case, and from before any `.gz`.
    pub fn extension(&self) -> String {
        let name = self.file_name().to_lowercase();
        name.trim_end_matches(".gz")
            .rsplit_once('.')
            .map(|(_, extension)| extension.to_owned())
            .unwrap_or_default()
    }

    pub fn needs_download(&self) -> bool {
        matches!(&self.place, Place::Hub(repo, name) if repo.cached(name).is_none())
    }

    /// The path of a file from the Hub.
    pub fn download(&self, on_progress: OnProgress) -> Result<PathBuf, Message> {
        let Place::Hub(repo, name) = &self.place else {
            unreachable!("only the Hub's files need a download")
        };
        repo.require_listed(name, on_progress)
    }

    pub fn stream(&self) -> Result<Box<dyn Read>, Message> {
        Ok(match &self.place {
            Place::Disk(_) | Place::Hub(..) => Box::new(self.seekable()?),
            Place::InZip(zip, index) if !zip.is_small(*index) => {
                Box::new(zip.stream(*index).map_err(|error| self.unreadable(error))?)
            }
            _ => Box::new(Cursor::new(self.read()?)),
        })
    }

    /// What is not a file of its own is copied into a temporary one.
    pub fn seekable(&self) -> Result<File, Message> {
        let path = match &self.place {
            Place::Disk(path) => return crate::io::allowed_paths::open(path),
            Place::Hub(..) => self.download(&mut |_, _| Ok(()))?,
            _ => {
                let (mut bytes, mut copy) = (self.stream()?, temporary_file()?);
                io::copy(&mut bytes, &mut copy)
                    .and_then(|_| copy.rewind())
                    .map_err(|error| self.unreadable(error))?;
                return Ok(copy);
            }
        };
        File::open(&path).map_err(|error| unreadable(&path, error))
    }

    /// Its first bytes, which tell the format.
    pub fn magic(&self) -> Result<Vec<u8>, Message> {
        let mut start = Vec::new();
        self.stream()?.take(8).read_to_end(&mut start).map_err(|error| self.unreadable(error))?;
        Ok(start)
    }

    /// A small file, whole.
    pub fn read(&self) -> Result<Vec<u8>, Message> {
        let mut bytes = Vec::new();
        let outcome = match &self.place {
            Place::Disk(_) | Place::Hub(..) => {
                self.seekable()?.take(MAX_WHOLE_BYTES).read_to_end(&mut bytes).map(drop)
            }
            Place::InZip(zip, index) => zip.read(*index, MAX_WHOLE_BYTES, &mut bytes),
            Place::BuiltIn(text) => bytes.write_all(text.as_bytes()),
            Place::Shape(number) => {
                crate::io::samples::shapes::file(*number).map(|file| bytes = file)
            }
            Place::Memory(held) => bytes.write_all(held),
            Place::Spooled(file, range) => {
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

/// A temporary file that takes over the files held in memory, such as the images inside a Parquet file.
#[derive(Default)]
pub struct Spool {
    file: Option<Arc<File>>,
    length: u64,
}

impl Spool {
    pub fn keep(&mut self, entry: Entry) -> Result<Entry, Message> {
        let Place::Memory(bytes) = &entry.place else { return Ok(entry) };
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(temporary_file()?)),
        };
        let range = self.length..self.length + bytes.len() as u64;
        file.write_all_at(bytes, range.start)
            .map_err(|error| unwritable(&std::env::temp_dir(), error))?;
        self.length = range.end;
        Ok(Entry { name: entry.name, place: Place::Spooled(Arc::clone(file), range) })
    }
}
