//! Fetches a model's files from a folder or from a hub.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::TensorFile;
use crate::io::allowed_paths;
use crate::io::files::{absolute, unreadable};
use crate::io::hub::{self, OnProgress, Repo, Revision};
use crate::msg;
use crate::util::i18n::Message;

pub const PREPROCESSOR: &str = "preprocessor_config.json";

const SINGLE_FILE: &str = "model.safetensors";

#[derive(Clone)]
pub struct ModelSource {
    /// The Hub id, or the folder's absolute path.
    pub name: String,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    Folder,
    Hub(Repo),
    /// The contents of JSON files by their names. This is enough for an estimate, but there are no
    /// weights to be had.
    Outline(&'static Value),
}

impl ModelSource {
    pub const SHARD_INDEX: &str = "model.safetensors.index.json";

    /// Opens a folder, or else a hub's repository. `anchor` is a file that the repository must have.
    pub fn find(typed: &str, revision: Revision, anchor: &str) -> Result<ModelSource, Message> {
        let folder = absolute(typed);
        if !folder.is_dir() && hub::is_repo_id(typed) {
            return Ok(ModelSource::of_repo(typed, Repo::open_model(typed, revision, anchor)?));
        }
        ModelSource::of_folder(typed.as_ref())
    }

    pub fn of_folder(given: &Path) -> Result<ModelSource, Message> {
        let folder = absolute(&given.to_string_lossy());
        allowed_paths::admit(&folder)?;
        if !folder.is_dir() {
            return Err(msg!("model-not-found", model = given));
        }
        let name = folder.components().collect::<PathBuf>().display().to_string();
        Ok(ModelSource { name, origin: Origin::Folder })
    }

    pub fn of_repo(id: &str, repo: Repo) -> ModelSource {
        ModelSource { name: id.to_owned(), origin: Origin::Hub(repo) }
    }

    pub(super) fn of_outline(id: &str, files: &'static Value) -> ModelSource {
        ModelSource { name: id.to_owned(), origin: Origin::Outline(files) }
    }

    fn repo(&self) -> Option<&Repo> {
        match &self.origin {
            Origin::Hub(repo) => Some(repo),
            Origin::Folder | Origin::Outline(_) => None,
        }
    }

    /// Returns the commit, or `None` for a folder and for a hub that pins no commits.
    pub fn commit(&self) -> Option<&str> {
        self.repo().and_then(Repo::commit)
    }

    /// Returns a warning if an outage has hidden any of the files that were looked for so far.
    pub fn outage_warning(&self) -> Option<Message> {
        self.repo()?.outage_warning()
    }

    /// Returns a file's path if it needs no download.
    pub fn on_disk(&self, name: &str) -> Option<PathBuf> {
        match &self.origin {
            Origin::Folder => self.in_folder(name).ok().flatten(),
            Origin::Hub(repo) => repo.cached(name),
            Origin::Outline(_) => None,
        }
    }

    pub fn optional(&self, name: &str) -> Result<Option<PathBuf>, Message> {
        self.fetch(name, &mut |_, _| Ok(()))
    }

    pub fn require(&self, name: &str, on_progress: OnProgress) -> Result<PathBuf, Message> {
        self.fetch(name, on_progress)?.ok_or_else(|| {
            self.missing_file_error(msg!("model-file-missing", model = &self.name, file = name))
        })
    }

    /// Returns a JSON file's content, or null if there is no such file.
    pub fn json(&self, name: &str) -> Result<Value, Message> {
        if let Origin::Outline(files) = self.origin {
            return Ok(files[name].clone());
        }
        let Some(path) = self.optional(name)? else { return Ok(Value::Null) };
        let text = fs::read_to_string(&path).map_err(|error| unreadable(&path, error))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| unreadable(&path, error))
    }

    /// Returns the image preprocessor's settings, which transformers 5 keeps inside the
    /// processor's.
    pub fn preprocessor(&self) -> Result<Value, Message> {
        match self.json(PREPROCESSOR)? {
            Value::Null => Ok(self.json("processor_config.json")?["image_processor"].take()),
            own => Ok(own),
        }
    }

    /// Whether the weights are the files that the index names.
    pub fn is_sharded(&self) -> Result<bool, Message> {
        Ok(!self.has(SINGLE_FILE)?)
    }

    /// Returns the names of the safetensors files, without downloading them.
    pub fn weight_files(&self) -> Result<Vec<String>, Message> {
        if self.has(SINGLE_FILE)? {
            return Ok(vec![SINGLE_FILE.to_owned()]);
        }
        let index = self.json(Self::SHARD_INDEX)?;
        let shards: BTreeSet<&str> = index["weight_map"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, file)| file.as_str())
            .collect();
        if shards.is_empty() {
            return Err(self.missing_file_error(msg!("model-no-safetensors", model = &self.name)));
        }
        let can_download = self.repo().is_some_and(|repo| repo.unreachable().is_none());
        for shard in &shards {
            let inside =
                Path::new(shard).components().all(|part| matches!(part, Component::Normal(_)));
            if !inside || !(can_download || self.on_disk(shard).is_some()) {
                return Err(self.missing_file_error(msg!(
                    "model-file-missing",
                    model = &self.name,
                    file = *shard
                )));
            }
        }
        Ok(shards.into_iter().map(str::to_owned).collect())
    }

    /// Returns the names of the stored tensors, or `None` if they are in one file that has not been
    /// downloaded.
    pub(super) fn tensor_names(&self) -> Result<Option<Vec<String>>, Message> {
        if self.has(SINGLE_FILE)? {
            let names = |path: PathBuf| Ok(TensorFile::open(&path)?.names());
            return self.on_disk(SINGLE_FILE).map(names).transpose();
        }
        let index = self.json(Self::SHARD_INDEX)?;
        Ok(index["weight_map"].as_object().map(|files| files.keys().cloned().collect()))
    }

    fn has(&self, name: &str) -> Result<bool, Message> {
        match &self.origin {
            Origin::Folder => Ok(self.in_folder(name)?.is_some()),
            Origin::Hub(repo) => repo.has(name),
            Origin::Outline(files) => Ok(name == SINGLE_FILE || files.get(name).is_some()),
        }
    }

    fn fetch(&self, name: &str, on_progress: OnProgress) -> Result<Option<PathBuf>, Message> {
        match &self.origin {
            Origin::Folder => self.in_folder(name),
            Origin::Hub(repo) => repo.fetch(name, on_progress),
            Origin::Outline(files) => Ok(files.get(name).map(|_| name.into())),
        }
    }

    fn in_folder(&self, name: &str) -> Result<Option<PathBuf>, Message> {
        let path = Path::new(&self.name).join(name);
        allowed_paths::admit(&path).map(|()| Some(path).filter(|path| path.is_file()))
    }

    /// Returns the error for a missing file, which is the outage itself if the Hub is unreachable.
    fn missing_file_error(&self, otherwise: Message) -> Message {
        self.repo().and_then(Repo::unreachable).cloned().unwrap_or(otherwise)
    }
}
