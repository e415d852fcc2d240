//! Data files sent through the page or the API. Each lives in a folder named after its content.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

#[derive(Serialize, JsonSchema)]
pub struct Upload {
    pub name: String,
    /// What a job gives as its `data_path`.
    pub data_path: String,
    pub bytes: u64,
}

pub struct Uploads(pub PathBuf);

/// A file on its way in. Dropped unfinished, it leaves nothing behind.
pub struct Incoming {
    file: NamedTempFile,
    digest: Sha256,
}

impl Uploads {
    pub fn begin(&self) -> io::Result<Incoming> {
        std::fs::create_dir_all(&self.0)?;
        Ok(Incoming { file: NamedTempFile::new_in(&self.0)?, digest: Sha256::new() })
    }

    pub fn finish(&self, incoming: Incoming, given_name: &str) -> io::Result<Upload> {
        let folder = self.0.join(&nibble::files::hex(incoming.digest)[..16]);
        let path = folder.join(safe_name(given_name));
        incoming.file.as_file().sync_all()?;
        std::fs::create_dir_all(&folder)?;
        incoming.file.persist(&path)?;
        describe(&path)
    }

    pub fn list(&self) -> Vec<Upload> {
        let entries =
            |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let files = entries(&self.0).flat_map(|folder| entries(&folder).collect::<Vec<_>>());
        let mut uploads: Vec<Upload> = files.filter_map(|path| describe(&path).ok()).collect();
        uploads.sort_by(|a, b| a.name.cmp(&b.name));
        uploads
    }
}

impl Incoming {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.file.write_all(bytes)
    }
}

fn describe(path: &Path) -> io::Result<Upload> {
    let name = path.file_name().unwrap_or_default().display().to_string();
    Ok(Upload { name, data_path: path.display().to_string(), bytes: path.metadata()?.len() })
}

/// The last part of the name, cut from the front so that the extension stays.
fn safe_name(given: &str) -> String {
    let last: String =
        given.rsplit(['/', '\\']).next().unwrap_or_default().chars().filter(|c| !c.is_control()).collect();
    let name = last[last.ceil_char_boundary(last.len().saturating_sub(200))..].trim_matches(['.', ' ']).trim();
    if name.is_empty() { "data".to_owned() } else { name.to_owned() }
}
