//! Reads a zip within the size limits. Its entries are read in place and never unpacked to disk.

use std::fs::File;
use std::io::{self, BufReader, PipeReader, Read, Write};
use std::sync::{Mutex, MutexGuard};
use std::thread::JoinHandle;

use zip::ZipArchive;

use super::{Entry, decode_name, stays_inside, too_many_entries};
use crate::msg;
use crate::util::i18n::{Message, bytes, excerpt};
use crate::util::limits::limits;

const SMALL_BYTES: u64 = 4 << 20;

type Zip = ZipArchive<BufReader<File>>;

pub struct Zipped {
    file: Entry,
    name: String,
    zip: Mutex<Zip>,
}

fn damaged(name: &str, error: impl ToString) -> Message {
    msg!("data-zip-damaged", path = name, detail = error.to_string())
}

fn open_within_limits(file: File, name: &str) -> Result<Zip, Message> {
    let zip = ZipArchive::new(BufReader::new(file)).map_err(|error| damaged(name, error))?;
    if zip.len() > limits().max_entries {
        return Err(too_many_entries(name));
    }
    let sizes = (0..zip.len()).flat_map(|index| zip.by_index_data(index)).map(|entry| entry.size());
    if sizes.fold(0, u64::saturating_add) > limits().max_unpacked_size {
        return Err(msg!("limit-unpacked", path = name, limit = bytes(limits().max_unpacked_size)));
    }
    Ok(zip)
}

/// Copies an entry, and fails if it is larger than its declared size, by which the limits were
/// checked.
fn copy_entry(zip: &mut Zip, index: usize, at_most: u64, into: &mut impl Write) -> io::Result<()> {
    let entry = zip.by_index(index)?;
    let stated = entry.size().min(at_most);
    if io::copy(&mut entry.take(stated + 1), into)? > stated {
        return Err(io::Error::other(format!("an entry holds more than {stated} bytes")));
    }
    Ok(())
}

impl Zipped {
    pub(super) fn open(file: Entry) -> Result<Zipped, Message> {
        let zip = Mutex::new(open_within_limits(file.seekable()?, &file.name)?);
        Ok(Zipped { name: file.name.clone(), file, zip })
    }

    /// Checks the limits on a zip that another library will unpack, to stop a zip bomb.
    pub fn verify(file: File, name: &str) -> Result<(), Message> {
        let mut zip = open_within_limits(file, name)?;
        (0..zip.len())
            .try_for_each(|index| {
                copy_entry(&mut zip, index, limits().max_unpacked_size, &mut io::sink())
            })
            .map_err(|error| damaged(name, error))
    }

    fn lock(&self) -> MutexGuard<'_, Zip> {
        self.zip.lock().expect("no reader panics")
    }

    pub(super) fn is_workbook(&self) -> bool {
        self.lock().index_for_name("xl/workbook.xml").is_some()
    }

    /// Returns each file's index and name, and refuses a name that points outside the zip (zip
    /// slip).
    pub(super) fn file_names(&self) -> Result<Vec<(usize, String)>, Message> {
        let names = Vec::from_iter(self.lock().file_names_raw().map(decode_name).enumerate());
        match names.iter().find(|(_, name)| !stays_inside(name)) {
            Some((_, entry)) => {
                Err(msg!("data-zip-escapes", path = &self.name, entry = excerpt(entry)))
            }
            None => Ok(names.into_iter().filter(|(_, name)| !name.ends_with('/')).collect()),
        }
    }

    pub(super) fn read(&self, index: usize, at_most: u64, into: &mut Vec<u8>) -> io::Result<()> {
        copy_entry(&mut self.lock(), index, at_most, into)
    }

    /// Whether reading the entry whole is cheaper than streaming it, which reads the zip's
    /// directory again.
    pub(super) fn is_small(&self, index: usize) -> bool {
        self.lock().by_index_data(index).is_ok_and(|entry| entry.size() <= SMALL_BYTES)
    }

    /// Streams an entry from a thread with its own handle, since an entry's reader borrows the
    /// whole zip.
    pub(super) fn stream(&self, index: usize) -> io::Result<impl Read + use<>> {
        let file = self.file.seekable().map_err(io::Error::other)?;
        let (pipe, mut writer) = io::pipe()?;
        let unpack = move || {
            copy_entry(
                &mut ZipArchive::new(BufReader::new(file))?,
                index,
                limits().max_unpacked_size,
                &mut writer,
            )
        };
        Ok(Unpacking { pipe, thread: Some(std::thread::spawn(unpack)) })
    }
}

struct Unpacking {
    pipe: PipeReader,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Read for Unpacking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.pipe.read(buffer)?;
        if let Some(thread) = self.thread.take_if(|_| count == 0 && !buffer.is_empty()) {
            thread.join().unwrap_or(Err(io::ErrorKind::InvalidData.into()))?;
        }
        Ok(count)
    }
}
