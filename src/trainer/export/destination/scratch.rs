//! An export's temporary folder, which can be as large as the model and must not be left behind.
//!
//! It is removed when the export ends, also by a signal or by the death of the parent process. After
//! `SIGKILL` or a power cut, the next export to the same place removes it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use nibble::io::files::ignore_missing;
use rustix::process::{Signal, parent_process_death_signal, set_parent_process_death_signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

const PREFIX: &str = ".tmp-export-";
const STAGING: &str = "draft";
const LOCK: &str = "lock";
/// A removal fails if the export adds a file meanwhile, and is then repeated.
const REMOVAL_ATTEMPTS: usize = 10;

/// The temporary folders that this process has now.
static IN_USE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub struct Scratch {
    path: PathBuf,
    /// This lock tells other processes that the folder is not abandoned.
    lock: Option<File>,
}

/// Keeps a signal from ending the process for as long as the guard lives.
pub fn defer_signals() -> MutexGuard<'static, Vec<PathBuf>> {
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove(folder: &Path) {
    (0..REMOVAL_ATTEMPTS).find(|_| ignore_missing(fs::remove_dir_all(folder)).is_ok());
}

fn remove_on_signals() -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    std::thread::spawn(move || {
        // A hang-up is left to the parent, which ignores it under nohup and otherwise dies of it.
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGHUP) {
            let in_use = defer_signals();
            in_use.iter().for_each(|folder| remove(folder));
            signal_hook::low_level::emulate_default_handler(signal).ok();
        }
    });
    if parent_process_death_signal()?.is_some() {
        set_parent_process_death_signal(Some(Signal::TERM))?;
    }
    Ok(())
}

impl Scratch {
    pub fn new(parent: &Path) -> io::Result<Scratch> {
        static HANDLERS: Once = Once::new();
        let mut installed = Ok(());
        HANDLERS.call_once(|| installed = remove_on_signals());
        installed?;
        Scratch::without_signal_handlers(parent)
    }

    /// This suits a process that handles signals itself, and then unwinds.
    pub fn without_signal_handlers(parent: &Path) -> io::Result<Scratch> {
        Scratch::remove_abandoned(parent);
        fs::create_dir_all(parent)?;

        let mut in_use = defer_signals();
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        let lock = File::create(folder.path().join(LOCK))?;
        // On a file system without locks the export still works, and no other can remove it.
        lock.lock().ok();
        fs::create_dir(folder.path().join(STAGING))?;
        let path = folder.keep();
        in_use.push(path.clone());
        Ok(Scratch { path, lock: Some(lock) })
    }

    /// Removes the temporary folders in `parent` whose process has ended.
    pub fn remove_abandoned(parent: &Path) {
        // A bare file name has the empty path as its parent.
        for entry in fs::read_dir(Path::new(".").join(parent)).into_iter().flatten().flatten() {
            let folder = entry.path();
            let is_unlocked = || match File::options().write(true).open(folder.join(LOCK)) {
                Ok(lock) => lock.try_lock().is_ok(),
                Err(error) => error.kind() == io::ErrorKind::NotFound,
            };
            // The staging folder is made after the lock is taken, so a new folder is never removed.
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && folder.join(STAGING).is_dir()
                && is_unlocked()
            {
                remove(&folder);
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn staging(&self) -> PathBuf {
        self.path.join(STAGING)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut in_use = defer_signals();
        // NFS cannot remove a folder while a file in it is open.
        self.lock.take();
        remove(&self.path);
        in_use.retain(|folder| *folder != self.path);
    }
}
