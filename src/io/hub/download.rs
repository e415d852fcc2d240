//! Downloads a file into the cache. It resumes after an interruption and verifies the checksum.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::client::{Client, FileMetadata};
use crate::io::files::{hex, unreadable, unwritable};
use crate::util::i18n::Message;

const ATTEMPTS_WITHOUT_PROGRESS: u32 = 3;
const BUFFER_BYTES: usize = 1 << 18;

/// A callback that is given the bytes done and the total. Its error ends the download.
pub type OnProgress<'a> = &'a mut dyn FnMut(u64, u64) -> Result<(), Message>;

enum DownloadError {
    Transient(Message),
    Fatal(Message),
}

/// The caller holds the target's [`lock`].
pub fn into_file(
    client: &Client,
    remote: &FileMetadata,
    target: &Path,
    on_progress: OnProgress,
) -> Result<(), Message> {
    let partial = target.with_added_extension("incomplete");
    let length = || fs::metadata(&partial).map_or(0, |metadata| metadata.len());
    // A longer file was left by a download of other content under the same name.
    if remote.bytes.is_some_and(|bytes| length() > bytes) {
        fs::remove_file(&partial).map_err(|error| unwritable(&partial, error))?;
    }
    let mut stalls = 0;
    loop {
        let start = length();
        match append(client, remote, &partial, start, on_progress) {
            Ok(()) => break,
            Err(DownloadError::Fatal(message)) => return Err(message),
            Err(DownloadError::Transient(message)) => {
                stalls = if length() > start { 0 } else { stalls + 1 };
                if stalls == ATTEMPTS_WITHOUT_PROGRESS {
                    return Err(message);
                }
                std::thread::sleep(Duration::from_secs(stalls.into()));
            }
        }
    }
    if let Some(expected) = &remote.sha256
        && sha256(&partial).map_err(|error| unreadable(&partial, error))? != *expected
    {
        fs::remove_file(&partial).ok();
        return Err(client.corrupt(remote));
    }
    fs::rename(&partial, target).map_err(|error| unwritable(target, error))
}

/// Waits for a lock file. Each hub uses the same file as its Python client, so that the two never
/// write one download at once.
pub fn lock(path: &Path) -> Result<File, Message> {
    let locked = || -> io::Result<File> {
        super::make_parent(path)?;
        let file = File::create(path)?;
        file.lock().map(|()| file)
    };
    locked().map_err(|error| unwritable(path, error))
}

fn append(
    client: &Client,
    remote: &FileMetadata,
    path: &Path,
    start: u64,
    on_progress: OnProgress,
) -> Result<(), DownloadError> {
    if start > 0 && remote.bytes == Some(start) {
        return Ok(());
    }
    let disk = |error| DownloadError::Fatal(unwritable(path, error));
    // The client has retried the request itself. Only a body that breaks off is retried here.
    let response = client.get(remote, start).map_err(DownloadError::Fatal)?;
    let mut done = if response.status() == 206 { start } else { 0 };
    let mut file = OpenOptions::new().create(true).append(true).open(path).map_err(disk)?;
    file.set_len(done).map_err(disk)?;

    let mut body = response.into_body().into_reader();
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        on_progress(done, remote.bytes.unwrap_or(0)).map_err(DownloadError::Fatal)?;
        let count = body
            .read(&mut buffer)
            .map_err(|error| DownloadError::Transient(client.unreachable(error)))?;
        if count == 0 {
            break;
        }
        file.write_all(&buffer[..count]).map_err(disk)?;
        done += count as u64;
    }
    if remote.bytes.is_some_and(|expected| done < expected) {
        return Err(DownloadError::Transient(client.unreachable("the connection closed early")));
    }
    file.sync_all().map_err(disk)
}

pub fn sha256(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut digest = Sha256::new();
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex(digest)),
            count => digest.update(&buffer[..count]),
        }
    }
}
