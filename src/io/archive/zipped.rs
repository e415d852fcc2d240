//! A zip, held to the limits. Its entries are read in place and never unpacked into a folder.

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

/// The limits went by the size that the entry states, so it may hold no more.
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

    /// For a zip that another library will unpack.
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

    /// Each with its index.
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

    /// Whether reading it whole is cheaper than a handle of its own, which reads the zip's directory again.
    pub(super) fn is_small(&self, index: usize) -> bool {
        self.lock().by_index_data(index).is_ok_and(|entry| entry.size() <= SMALL_BYTES)
    }

    /// On a thread with its own handle, since an entry's reader borrows the whole zip.
    pub(super) fn stream(&self, index: usize) -> io::Result<impl Read + use<>> {
        let (file, (pipe, mut writer)) =
            (self.file.seekable().map_err(io::Error::other)?, io::pipe()?);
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
