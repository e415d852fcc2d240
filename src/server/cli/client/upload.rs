//! Uploads the local files and folders among a job's data.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use nibble::io::files::{absolute, unreadable};
use nibble::msg;
use nibble::params::DataSource;
use ureq::unversioned::multipart::{Form, Part};
use zip::write::SimpleFileOptions;

use super::server::Server;

#[derive(clap::Args)]
pub struct Uploading {
    /// Sends the data's paths as they are, for a server that reads the same disk
    #[arg(long, alias = "no_upload")]
    no_upload: bool,
}

/// Writes a folder as a zip, without the hidden files that no reader of data looks at.
fn zip_folder(folder: &Path, file: &File) -> Result<()> {
    let mut archive = zip::ZipWriter::new(file);
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    for entry in walkdir::WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_visible)
    {
        let entry = entry?;
        if entry.file_type().is_file() {
            let options =
                SimpleFileOptions::default().large_file(entry.metadata()?.len() >= u32::MAX.into());
            archive.start_file_from_path(entry.path().strip_prefix(folder)?, options)?;
            let mut content =
                File::open(entry.path()).map_err(|error| unreadable(entry.path(), error))?;
            std::io::copy(&mut content, &mut archive)?;
        }
    }
    Ok(archive.finish().map(drop)?)
}

impl Uploading {
    /// Returns a source as the server will find it. One that is not on this machine stays as it is.
    pub fn send(&self, typed: &str, server: &mut Server) -> Result<String> {
        let source = DataSource::new(typed);
        let local = absolute(source.path);
        if source.path.is_empty() || !local.exists() {
            return Ok(typed.to_owned());
        }
        if self.no_upload {
            return Ok(source.moved_to(&local.display().to_string()));
        }
        server.display.say(&msg!("client-uploading", path = source.path));
        let name = local.canonicalize()?.file_name().unwrap_or_default().display().to_string();
        let zipped = tempfile::NamedTempFile::new()?;
        let part = if local.is_dir() {
            zip_folder(&local, zipped.as_file())?;
            Part::file(zipped.path())?.file_name(&format!("{name}.zip"))
        } else {
            Part::file(&local).map_err(|error| unreadable(&local, error))?
        };
        let stored =
            server.json(server.posting("/datasets").send(Form::new().part("file", part)))?;
        Ok(source.moved_to(stored["data_path"].as_str().unwrap_or_default()))
    }
}
