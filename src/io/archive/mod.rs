//! Lists the files that a `data_path` names. It may be a file, a folder, a zip, a Hub dataset or a
//! built-in sample.

mod entry;
mod zipped;

use std::path::Path;
use std::sync::Arc;

use crate::io::allowed_paths;
use crate::io::files::{absolute, unreadable};
use crate::io::hub::{DatasetPath, Hub, Repo};
use crate::io::samples::{SHAPES_SAMPLE, shapes, text_files};
use crate::msg;
use crate::util::i18n::Message;
use crate::util::limits::limits;
use entry::Storage;
pub use entry::{Entry, Spool};
pub use zipped::Zipped;

pub struct Archive {
    pub name: String,
    /// The files, sorted by name.
    pub files: Vec<Entry>,
    /// Whether the user named a single file, and not a container of files.
    pub is_one_file: bool,
    pub card: Option<CardFile>,
}

/// The `README.md` at the top of a dataset. The archive may be a folder below it, and a zip may wrap
/// it in folders.
#[derive(Clone)]
pub struct CardFile {
    pub entry: Entry,
    /// The path from the card's folder to the archive, which is empty or ends in `/`.
    archive_folder: String,
}

impl CardFile {
    const NAME: &str = "README.md";

    /// Returns the path of one of the archive's files from the card's folder.
    pub fn path_of(&self, file: &Entry) -> String {
        let wrapper = self.entry.name.len() - CardFile::NAME.len();
        format!("{}{}", self.archive_folder, &file.name[wrapper..])
    }

    /// Whether the archive holds all that the card describes.
    pub fn covers_only_archive(&self) -> bool {
        self.archive_folder.is_empty()
    }

    /// Finds the card whose folder holds all of the files.
    fn among(files: &[Entry]) -> Option<CardFile> {
        let cards = files.iter().filter(|file| file.file_name() == CardFile::NAME);
        let entry = cards.min_by_key(|card| card.name.len())?;
        let folder = entry.name.strip_suffix(CardFile::NAME)?;
        let holds_all = files.iter().all(|file| file.name.starts_with(folder));
        holds_all.then(|| CardFile { entry: entry.clone(), archive_folder: String::new() })
    }
}

/// Whether a path component is one that operating systems and editors leave behind.
fn is_junk(part: &str) -> bool {
    part.starts_with('.')
        || part.starts_with("~$")
        || ["__macosx", "thumbs.db", "desktop.ini"]
            .iter()
            .any(|known| part.eq_ignore_ascii_case(known))
}

/// Decodes a file name as UTF-8, or else as GBK. Windows writes a zip's names in the local code
/// page without saying which.
fn decode_name(raw: &[u8]) -> String {
    let name =
        std::str::from_utf8(raw).map_or_else(|_| encoding_rs::GB18030.decode(raw).0, Into::into);
    name.replace('\\', "/").trim_start_matches("./").trim_start_matches('/').to_owned()
}

/// Whether a relative name stays below its folder.
fn stays_inside(name: &str) -> bool {
    !name.starts_with('/') && name.split('/').all(|part| part != "..")
}

fn too_many_entries(name: &str) -> Message {
    msg!("limit-entries", path = name, limit = limits().max_entries)
}

/// Whether `typed` is a path on this machine, whether or not anything is there.
pub fn is_local(typed: &str) -> bool {
    typed != SHAPES_SAMPLE && text_files(typed).is_none() && DatasetPath::parse(typed).is_none()
}

impl Archive {
    /// Opens what `typed` names. A dataset's id is looked up on `hub`, unless it names its own.
    pub fn find(typed: &str, hub: Hub) -> Result<Archive, Message> {
        let path = absolute(typed);
        let name = path.file_name().unwrap_or_default().display().to_string();
        if let Some(files) = text_files(typed) {
            let entry =
                |&(name, text): &(&str, &'static str)| Entry::new(name, Storage::BuiltIn(text));
            Ok(Archive::of(typed, files.iter().map(entry).collect()))
        } else if typed == SHAPES_SAMPLE {
            let entry = |(name, number): (String, u64)| Entry::new(name, Storage::Shape(number));
            Ok(Archive::of(typed, shapes::files().map(entry).collect()))
        } else if let Some(dataset) = DatasetPath::parse(typed) {
            Archive::on_hub(&dataset, dataset.hub.unwrap_or(hub))
        } else if let Err(outside) = allowed_paths::admit(&path) {
            Err(outside)
        } else if path.is_dir() {
            Ok(Archive::of(&name, list_folder(&path)?))
        } else if path.is_file() {
            Archive::of_file(Entry::new(name, Storage::Disk(path)))
        } else if path.exists() {
            Err(msg!("data-not-a-file", path = path.as_path()))
        } else {
            Err(msg!("data-missing", path = path.as_path()))
        }
    }

    fn of(name: &str, mut files: Vec<Entry>) -> Archive {
        files.retain(|file| !file.name.split('/').any(is_junk));
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Archive { name: name.to_owned(), card: CardFile::among(&files), files, is_one_file: false }
    }

    fn of_file(entry: Entry) -> Result<Archive, Message> {
        let name = &entry.name.clone();
        if entry.extension() == "zip"
            || (entry.extension() != "xlsx" && entry.magic()?.starts_with(b"PK\x03\x04"))
        {
            let zip = Arc::new(Zipped::open(entry.clone())?);
            if !zip.is_workbook() {
                let entry = |(index, name): (usize, String)| {
                    Entry::new(name, Storage::InZip(Arc::clone(&zip), index))
                };
                return Ok(Archive::of(name, zip.file_names()?.into_iter().map(entry).collect()));
            }
        }
        Ok(Archive { name: name.to_owned(), files: vec![entry], is_one_file: true, card: None })
    }

    fn on_hub(dataset: &DatasetPath, hub: Hub) -> Result<Archive, Message> {
        let (repo, mut names) = Repo::open_dataset(hub, &dataset.id)?;
        let repo = Arc::new(repo);
        let entry = |name: &str, whole: &str| {
            Entry::new(name, Storage::Hub(Arc::clone(&repo), whole.to_owned()))
        };
        if names.contains(&dataset.below) {
            let name = dataset.below.rsplit('/').next().unwrap_or_default();
            return Archive::of_file(entry(name, &dataset.below));
        }
        if names.len() > limits().max_entries {
            return Err(too_many_entries(&dataset.id));
        }
        let prefix =
            if dataset.below.is_empty() { String::new() } else { format!("{}/", dataset.below) };
        let card = names.iter().find(|name| *name == CardFile::NAME);
        let card =
            card.map(|name| CardFile { entry: entry(name, name), archive_folder: prefix.clone() });
        names.retain(|name| name.starts_with(&prefix));
        if names.is_empty() {
            return Err(msg!("hub-no-such-path", id = &dataset.id, path = &dataset.below));
        }
        let files = names.iter().map(|whole| entry(&whole[prefix.len()..], whole)).collect();
        let name = format!("{}/{}", dataset.id, dataset.below);
        Ok(Archive { card, ..Archive::of(name.trim_end_matches('/'), files) })
    }

    /// Finds the file that a table's cell names, relative to the table's folder. The result is
    /// never outside the archive.
    pub fn beside(&self, table: &Entry, cell: &str) -> Option<Entry> {
        let relative = cell.trim().replace('\\', "/");
        let relative = Some(relative.trim_start_matches("./")).filter(|name| stays_inside(name))?;
        if let (true, Storage::Disk(path)) = (self.is_one_file, &table.storage) {
            let path = path.with_file_name(relative);
            return path.is_file().then(|| Entry::new(relative, Storage::Disk(path)));
        }
        let folder = &table.name[..table.name.rfind('/').map_or(0, |at| at + 1)];
        // COCO keeps `annotations/instances_train.json` for `train/` or `images/train/`.
        let above = folder.strip_suffix("annotations/").unwrap_or(folder);
        let split =
            table.file_name().trim_end_matches(".json").rsplit('_').next().unwrap_or_default();
        let folders = ["images/".to_owned(), format!("{split}/"), format!("images/{split}/")]
            .map(|below| above.to_owned() + &below);
        [folder.to_owned()].into_iter().chain(folders).find_map(|folder| {
            let wanted = folder + relative;
            self.files
                .binary_search_by(|file| file.name.cmp(&wanted))
                .ok()
                .map(|at| self.files[at].clone())
        })
    }
}

fn list_folder(folder: &Path) -> Result<Vec<Entry>, Message> {
    let mut files = Vec::new();
    let walk = walkdir::WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
    for entry in walk.filter_entry(|entry| !is_junk(&entry.file_name().to_string_lossy())) {
        let path = match entry {
            Ok(entry) if entry.file_type().is_dir() => {
                // Not even the names of what lies outside may be listed.
                allowed_paths::admit(entry.path())?;
                continue;
            }
            Ok(entry) if !entry.file_type().is_file() => continue,
            Ok(entry) => entry.into_path(),
            // A link to nothing is named later, like any other file that cannot be read.
            Err(error) if error.path().is_some_and(Path::is_symlink) => {
                error.path().expect("just seen").to_owned()
            }
            Err(error) => return Err(unreadable(folder, error)),
        };
        if files.len() == limits().max_entries {
            return Err(too_many_entries(&folder.display().to_string()));
        }
        let name =
            decode_name(path.strip_prefix(folder).unwrap_or(&path).as_os_str().as_encoded_bytes());
        files.push(Entry::new(name, Storage::Disk(path)));
    }
    Ok(files)
}
