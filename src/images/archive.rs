//! The files of a folder, a zip or the built-in sample, read by name from any thread.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use zip::ZipArchive;

use super::{SAMPLE, shapes};
use crate::files::{absolute, unreadable};
use crate::i18n::Message;
use crate::msg;

/// No picture is larger, and an entry of a zip may claim any size.
const MAX_FILE_BYTES: u64 = 256 << 20;

pub struct Archive {
    pub name: String,
    /// Relative, with `/` between the parts; sorted.
    pub files: Vec<(String, Key)>,
    zip: Option<Mutex<ZipArchive<BufReader<File>>>>,
}

pub enum Key {
    Path(PathBuf),
    InZip(usize),
    Shape(u64),
}

/// What operating systems and editors leave behind.
fn is_litter(part: &str) -> bool {
    part.starts_with('.') || ["__macosx", "thumbs.db", "desktop.ini"].contains(&&*part.to_lowercase())
}

/// Windows writes a zip's names in the local code page, and says nothing of it.
fn decode_name(raw: &[u8]) -> String {
    let name = std::str::from_utf8(raw).map_or_else(|_| encoding_rs::GB18030.decode(raw).0, Into::into);
    name.replace('\\', "/").trim_start_matches("./").trim_start_matches('/').to_owned()
}

impl Archive {
    /// A single image is an archive of one.
    pub fn open(typed: &str) -> Result<Archive, Message> {
        let path = absolute(typed);
        let name = path.file_name().unwrap_or_default().display().to_string();
        let mut archive = Archive { name, files: Vec::new(), zip: None };
        match () {
            () if typed == SAMPLE => {
                archive.files = shapes::files().map(|(name, index)| (name, Key::Shape(index))).collect()
            }
            () if typed == crate::dataset::SAMPLE => return Err(msg!("sample-other-task", sample = SAMPLE)),
            () if path.is_dir() => archive.list_folder(&path)?,
            () if !path.is_file() => return Err(msg!("data-missing", path = path.as_path())),
            () if super::decode::is_picture(&archive.name) => {
                archive.files.push((archive.name.clone(), Key::Path(path)))
            }
            () => archive.list_zip(&path)?,
        }
        archive.files.retain(|(name, _)| !name.split('/').any(is_litter));
        archive.files.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(archive)
    }

    fn list_folder(&mut self, folder: &Path) -> Result<(), Message> {
        let walk = walkdir::WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
        for entry in walk.filter_entry(|entry| !is_litter(&entry.file_name().to_string_lossy())) {
            let path = match entry {
                Ok(entry) if !entry.file_type().is_file() => continue,
                Ok(entry) => entry.into_path(),
                // A link to nothing is named later, like any other file that cannot be read.
                Err(error) if error.path().is_some_and(Path::is_symlink) => error.path().expect("just seen").to_owned(),
                Err(error) => return Err(unreadable(folder, error)),
            };
            let name = decode_name(path.strip_prefix(folder).unwrap_or(&path).as_os_str().as_encoded_bytes());
            self.files.push((name, Key::Path(path)));
        }
        Ok(())
    }

    fn list_zip(&mut self, path: &Path) -> Result<(), Message> {
        let file = File::open(path).map_err(|error| unreadable(path, error))?;
        let damaged =
            |error: zip::result::ZipError| msg!("images-not-zip", path = &self.name, detail = error.to_string());
        let mut zip = ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
        for index in 0..zip.len() {
            let name = decode_name(zip.by_index_raw(index).map_err(damaged)?.name_raw());
            self.files.extend((!name.ends_with('/')).then_some((name, Key::InZip(index))));
        }
        self.zip = Some(Mutex::new(zip));
        Ok(())
    }

    /// `index` is the file's place in `files`.
    pub fn read(&self, index: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match &self.files[index].1 {
            Key::Path(path) => File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?,
            Key::InZip(entry) => {
                let mut zip = self.zip.as_ref().expect("its entry was listed").lock().expect("no reader panics");
                zip.by_index(*entry)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?
            }
            Key::Shape(number) => return shapes::file(*number),
        };
        Ok(bytes)
    }
}
