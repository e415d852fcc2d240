//! Stores the data files that are uploaded through a page or the API. Each lives in a folder named
//! after a hash of its content and its name.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

#[derive(Serialize, JsonSchema)]
pub struct Upload {
    pub id: String,
    pub name: String,
    /// A job names the file by this `data_path`.
    pub data_path: String,
    pub bytes: u64,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
}

pub struct Uploads(PathBuf);

/// Holds a file that is being received. If it is dropped unfinished, it leaves nothing behind.
pub struct PartialUpload {
    file: NamedTempFile,
    digest: Sha256,
    pub bytes: u64,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Uploads {
    /// Clears away what a killed server was receiving.
    pub fn open(folder: PathBuf) -> Uploads {
        let is_draft = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp"))
        };
        entries(&folder).filter(is_draft).for_each(|draft| drop(std::fs::remove_file(draft)));
        Uploads(folder)
    }

    pub fn begin(&self) -> io::Result<PartialUpload> {
        std::fs::create_dir_all(&self.0)?;
        Ok(PartialUpload { file: NamedTempFile::new_in(&self.0)?, digest: Sha256::new(), bytes: 0 })
    }

    /// Stores a received file, and also returns whether it is new.
    pub fn finish(&self, incoming: PartialUpload, given_name: &str) -> io::Result<(Upload, bool)> {
        let name = safe_name(given_name);
        let folder =
            self.0.join(&nibble::io::files::hex(incoming.digest.chain_update(&name))[..16]);
        let path = folder.join(name);
        incoming.file.as_file().sync_all()?;
        std::fs::create_dir_all(&folder)?;
        let is_new = !path.exists();
        incoming.file.persist(&path)?;
        // A job may name it as soon as this returns, and that job survives a power cut.
        [&folder, &self.0]
            .into_iter()
            .try_for_each(|folder| std::fs::File::open(folder)?.sync_all())?;
        Ok((describe(&path)?, is_new))
    }

    /// Lists the uploads, newest first.
    pub fn list(&self) -> Vec<Upload> {
        let files = entries(&self.0).flat_map(|folder| entries(&folder));
        let mut uploads: Vec<Upload> = files.filter_map(|path| describe(&path).ok()).collect();
        uploads.sort_by_key(|upload| std::cmp::Reverse(upload.created_at));
        uploads
    }

    pub fn find(&self, id: &str) -> Option<Upload> {
        self.list().into_iter().find(|upload| upload.id == id)
    }
}

impl Upload {
    pub fn delete(self) -> io::Result<()> {
        let path = PathBuf::from(self.data_path);
        nibble::io::files::ignore_missing(std::fs::remove_file(&path))?;
        // The folder stays if someone has put another file there.
        path.parent().map(std::fs::remove_dir);
        Ok(())
    }
}

impl PartialUpload {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.bytes += bytes.len() as u64;
        self.file.write_all(bytes)
    }
}

fn describe(path: &Path) -> io::Result<Upload> {
    let last = |path: &Path| path.file_name().unwrap_or_default().display().to_string();
    let metadata = path.metadata()?;
    Ok(Upload {
        id: path.parent().map(last).unwrap_or_default(),
        name: last(path),
        data_path: path.display().to_string(),
        bytes: metadata.len(),
        created_at: metadata.modified()?.try_into().unwrap_or_default(),
    })
}

/// Returns the last component of a given file name, cut from the front so that the extension stays.
fn safe_name(given: &str) -> String {
    let last: String = given
        .rsplit(['/', '\\'])
        .next()
        .unwrap_or_default()
        .chars()
        .filter(|c| !c.is_control())
        .collect();
    let name = last[last.ceil_char_boundary(last.len().saturating_sub(200))..]
        .trim_matches(['.', ' '])
        .trim();
    if name.is_empty() { "data".to_owned() } else { name.to_owned() }
}
