//! Stages an export next to its output path, and moves it into place once it is complete.
//!
//! An existing file is replaced only if the output path names it.

mod scratch;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nibble::io::files::unwritable;
use nibble::msg;
use nibble::util::i18n::Message;

pub use scratch::Scratch;

pub struct Destination {
    scratch: Scratch,
    /// The folder that the staging folder becomes, or that its files are moved into.
    folder: PathBuf,
    /// The name of the model's file, if the format is a single file.
    pub file_name: Option<String>,
    /// Whether `folder` may hold files that are not part of this export.
    shares_folder: bool,
}

impl Destination {
    /// Prepares to write to `output`. For a single-file format, `default_name` is the file's name
    /// unless `output` names a file with the same extension.
    pub fn new(output: &Path, default_name: Option<String>) -> Result<Destination, Message> {
        // What a killed export left must not make the folder look taken.
        Scratch::remove_abandoned(output);
        let extension =
            |path: &Path| path.extension().map(|extension| extension.to_ascii_lowercase());
        let may_be_file = !output.is_dir() && !output.to_string_lossy().ends_with('/');
        let names_file =
            |default: &String| may_be_file && extension(output) == extension(default.as_ref());
        let is_free =
            fs::read_dir(output).map_or(!output.exists(), |mut entries| entries.next().is_none());
        let mut folder = output;
        let (file_name, shares_folder) = match default_name {
            Some(default) if names_file(&default) => {
                folder = output.parent().unwrap_or(output);
                (output.file_name().map(|name| name.display().to_string()), true)
            }
            default if is_free => (default, false),
            Some(default) if output.join(&default).exists() => {
                return Err(msg!("export-exists", path = &*output.join(default)));
            }
            Some(default) if output.is_dir() => (Some(default), true),
            _ => return Err(msg!("export-exists", path = output)),
        };
        // An existing folder may be a mount point or someone's working directory, so the export is
        // staged inside it and the folder is never replaced.
        let scratch_parent = if shares_folder || folder.is_dir() {
            folder
        } else {
            folder.parent().unwrap_or(folder)
        };
        let scratch = Scratch::new(scratch_parent).map_err(|error| unwritable(output, error))?;
        Ok(Destination { scratch, folder: folder.components().collect(), file_name, shares_folder })
    }

    /// Returns the folder that the export is written to before `finish()` moves it.
    pub fn staging(&self) -> PathBuf {
        self.scratch.staging()
    }

    /// Returns a folder for temporary files, which is removed with the destination.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Returns the final name of a sidecar file such as `README.md`. In a shared folder, the name
    /// of the model's file is put in front of it.
    pub fn sidecar_name(&self, sidecar: &str) -> String {
        match self.file_name.as_deref().filter(|&model| self.shares_folder && model != sidecar) {
            Some(model) => format!("{model}.{sidecar}"),
            None => sidecar.to_owned(),
        }
    }

    /// Syncs the files and moves them into place. Returns the model's path and its size in bytes.
    pub fn finish(self) -> io::Result<(PathBuf, u64)> {
        let staging = self.staging();
        let mut bytes = 0;
        for file in walkdir::WalkDir::new(&staging)
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
        {
            File::open(file.path())?.sync_all()?;
            let is_model =
                self.file_name.as_ref().is_none_or(|model| file.file_name() == model.as_str());
            bytes += if is_model { file.metadata()?.len() } else { 0 };
        }
        let _moving = scratch::defer_signals();
        if self.folder.is_dir() {
            for entry in fs::read_dir(&staging)? {
                let entry = entry?;
                fs::rename(
                    entry.path(),
                    self.folder.join(self.sidecar_name(&entry.file_name().to_string_lossy())),
                )?;
            }
        } else {
            fs::rename(staging, &self.folder)?;
        }
        Ok((self.file_name.iter().fold(self.folder, |folder, name| folder.join(name)), bytes))
    }
}
