//! Where an export goes. It is written beside that place and moved there whole, and replaces only a file that was named.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nibble::io::files::unwritable;
use nibble::msg;
use nibble::util::i18n::Message;
use tempfile::TempDir;

pub struct Destination {
    scratch: TempDir,
    /// The folder that the draft becomes, or that its files join.
    folder: PathBuf,
    /// The model's file, where it is one.
    pub file_name: Option<String>,
    joins_others: bool,
}

impl Destination {
    /// `usual_name` is that of the model's file, where it is one.
    pub fn new(output: &Path, usual_name: Option<String>) -> Result<Destination, Message> {
        let extension =
            |path: &Path| path.extension().map(|extension| extension.to_ascii_lowercase());
        let may_be_file = !output.is_dir() && !output.to_string_lossy().ends_with('/');
        let names_file =
            |usual: &String| may_be_file && extension(output) == extension(usual.as_ref());
        let is_free =
            fs::read_dir(output).map_or(!output.exists(), |mut entries| entries.next().is_none());
        let (folder, file_name, joins_others) = match usual_name {
            Some(usual) if names_file(&usual) => (
                output.parent().unwrap_or(output),
                output.file_name().map(|name| name.display().to_string()),
                true,
            ),
            usual if is_free => (output, usual, false),
            Some(usual) if output.join(&usual).exists() => {
                return Err(msg!("export-exists", path = &*output.join(usual)));
            }
            Some(usual) if output.is_dir() => (output, Some(usual), true),
            _ => return Err(msg!("export-exists", path = output)),
        };
        // A folder that is there may be a mount point, or someone's working folder.
        let beside = if joins_others || folder.is_dir() {
            folder
        } else {
            folder.parent().unwrap_or(folder)
        };
        let make = || {
            fs::create_dir_all(beside)?;
            let scratch = tempfile::Builder::new().prefix(".tmp-export-").tempdir_in(beside)?;
            fs::create_dir(scratch.path().join("draft")).map(|()| scratch)
        };
        let scratch = make().map_err(|error| unwritable(output, error))?;
        Ok(Destination { scratch, folder: folder.components().collect(), file_name, joins_others })
    }

    pub fn draft(&self) -> PathBuf {
        self.scratch.path().join("draft")
    }

    /// Among other files, a companion such as `README.md` is named after the model's.
    pub fn name_of(&self, companion: &str) -> String {
        match self.file_name.as_deref().filter(|&model| self.joins_others && model != companion) {
            Some(model) => format!("{model}.{companion}"),
            None => companion.to_owned(),
        }
    }

    /// The model's path and size.
    pub fn finish(self) -> io::Result<(PathBuf, u64)> {
        let (draft, mut bytes) = (self.draft(), 0);
        for file in walkdir::WalkDir::new(&draft)
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
        {
            File::open(file.path())?.sync_all()?;
            let counts =
                self.file_name.as_ref().is_none_or(|model| file.file_name() == model.as_str());
            bytes += if counts { file.metadata()?.len() } else { 0 };
        }
        if self.folder.is_dir() {
            for entry in fs::read_dir(&draft)? {
                let entry = entry?;
                fs::rename(
                    entry.path(),
                    self.folder.join(self.name_of(&entry.file_name().to_string_lossy())),
                )?;
            }
        } else {
            fs::rename(draft, &self.folder)?;
        }
        Ok((self.file_name.iter().fold(self.folder, |folder, name| folder.join(name)), bytes))
    }
}
