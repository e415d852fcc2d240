//! `nibble backup` copies a data folder while its server runs. The copy is itself a data folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use nibble::io::files::{ignore_missing, is_disk_full};
use nibble::msg;
use nibble::protocol::RunFolder;
use nibble::protocol::cluster::Clusters;
use nibble::util::i18n::ErrorKind;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::store::{FILE_NAME, Store};

const SCRATCH_PREFIX: &str = ".nibble-backup-";
const DRAFT: &str = "data";
/// A signal is noticed between two chunks of this size.
const CHUNK_BYTES: u64 = 64 << 20;

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Writes the backup. `output` appears only once it is complete.
pub async fn back_up(data_dir: &Path, output: &Path, with_files: bool) -> Result<()> {
    if !data_dir.join(FILE_NAME).is_file() {
        return Err(msg!("no-data-folder", path = data_dir).into());
    }
    let parent = output
        .parent()
        .filter(|_| !output.exists())
        .ok_or_else(|| msg!("backup-exists", path = output))?;
    let failed = |error: io::Error| match is_disk_full(&error) {
        true => msg!("backup-disk-full", path = output).with_kind(ErrorKind::DiskFull),
        false if error.kind() == io::ErrorKind::Interrupted => {
            msg!("backup-interrupted").with_kind(ErrorKind::Failed)
        }
        false => msg!("backup-failed", path = output, detail = error.to_string()),
    };
    fs::create_dir_all(parent).map_err(failed)?;
    if parent.canonicalize()?.starts_with(data_dir.canonicalize()?) {
        return Err(msg!("backup-inside", path = data_dir).into());
    }
    // The first signal lets the backup remove its temporary folder, and a second ends it at once.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 1, Arc::clone(&INTERRUPTED))?;
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    remove_abandoned(parent);
    let scratch =
        tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempdir_in(parent).map_err(failed)?;
    // Where the file system cannot lock, no other backup can take the lock either.
    let _lock = File::open(scratch.path()).ok().filter(|folder| folder.lock().is_ok());
    let draft = scratch.path().join(DRAFT);
    DirBuilder::new().mode(0o700).create(&draft).map_err(failed)?;
    // The database is copied first, so that no job in it is further on than its files.
    Store::copy(data_dir, &draft.join(FILE_NAME)).await?;
    let finish = || {
        for name in Clusters::FILES {
            copy_tree(&data_dir.join(name), &draft.join(name), &[])?;
        }
        if with_files {
            copy_tree(&data_dir.join("datasets"), &draft.join("datasets"), &[])?;
            for name in names_in(&data_dir.join("runs"))? {
                let [from, to] = [data_dir, &draft]
                    .map(|folder| RunFolder::new(folder.join("runs").join(&name)));
                copy_run(&from, &to)?;
            }
        }
        check_interrupted()?;
        rustix::fs::syncfs(File::open(&draft)?)?;
        fs::rename(&draft, output)
    };
    Ok(finish().map_err(failed)?)
}

/// Removes the temporary folders of backups that were killed. A backup holds its folder's lock from
/// before it creates the draft in it.
fn remove_abandoned(parent: &Path) {
    let names = names_in(parent).unwrap_or_default();
    for name in names.iter().filter(|name| name.starts_with(SCRATCH_PREFIX)) {
        let scratch = parent.join(name);
        let is_unlocked = || File::open(&scratch).is_ok_and(|folder| folder.try_lock().is_ok());
        if scratch.join(DRAFT).exists() && is_unlocked() {
            fs::remove_dir_all(&scratch).ok();
        }
    }
}

fn check_interrupted() -> io::Result<()> {
    match INTERRUPTED.load(Ordering::Relaxed) {
        true => Err(io::ErrorKind::Interrupted.into()),
        false => Ok(()),
    }
}

fn copy_file(from: &File, to: &Path) -> io::Result<()> {
    let mut copy = File::create(to)?;
    copy.set_permissions(from.metadata()?.permissions())?;
    while io::copy(&mut from.take(CHUNK_BYTES), &mut copy)? > 0 {
        check_interrupted()?;
    }
    Ok(())
}

/// Lists a folder's entries without temporary files. A folder that has just been deleted has none.
fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    ignore_missing(fs::read_dir(folder).and_then(|mut entries| {
        entries.try_for_each(|entry| {
            entry.map(|entry| names.push(entry.file_name().display().to_string()))
        })
    }))?;
    names.retain(|name| !name.starts_with(".tmp"));
    Ok(names)
}

fn copy_tree(from: &Path, to: &Path, left_out: &[&str]) -> io::Result<()> {
    if from.is_file() {
        return ignore_missing(File::open(from).and_then(|file| copy_file(&file, to)));
    }
    let mut names = names_in(from)?.into_iter().filter(|name| !left_out.contains(&&**name));
    names.try_for_each(|name| {
        fs::create_dir_all(to).and_then(|()| copy_tree(&from.join(&name), &to.join(&name), &[]))
    })
}

fn copy_run(from: &RunFolder, to: &RunFolder) -> io::Result<()> {
    // A summary marks a whole result, so it may come along only if it was there before the rest.
    let is_finished = from.path().join("summary.json").exists();
    copy_checkpoints(from, to)?;
    copy_tree(&from.calibration(), &to.calibration(), &[])?;
    let unfinished: &[&str] =
        if is_finished { &[] } else { &["summary.json", "model", "model.tmp"] };
    // The rest is copied after the checkpoints, so that the events reach at least as far.
    let left_out = ["lock", "stop", "checkpoints", ".incoming", ".outgoing"];
    copy_tree(from.path(), to.path(), &[&left_out, unfinished].concat())
}

/// Opens every checkpoint before it copies any. A trainer deletes old ones as it saves new ones,
/// and an open file outlives that.
fn copy_checkpoints(from: &RunFolder, to: &RunFolder) -> io::Result<()> {
    let mut tries = 0;
    let opened = loop {
        let open = |step| Ok((step, File::open(from.checkpoint(step))?));
        match from.checkpoint_steps().into_iter().map(open).collect::<io::Result<Vec<_>>>() {
            Err(error) if error.kind() == io::ErrorKind::NotFound && tries < 100 => tries += 1,
            opened => break opened?,
        }
    };
    opened.into_iter().try_for_each(|(step, file)| {
        fs::create_dir_all(to.checkpoints())?;
        copy_file(&file, &to.checkpoint(step))?;
        to.set_kept(step, from.is_kept(step))
    })
}
