//! Opens the files that an imported job refers to, where that is allowed.

use std::path::{Path, PathBuf};

use crate::io::text::read_text;
use crate::msg;
use crate::params::Values;
use crate::util::env::is_true;
use crate::util::i18n::{Message, excerpt, list};

const DATASET_INFO: &str = "dataset_info.json";

/// Says where an imported text came from, which decides what else may be read.
#[derive(Clone)]
pub enum Origin {
    /// The user runs the command, so their files and variables may be read. `folder` holds the
    /// imported file.
    Local { folder: PathBuf, dataset_info: Option<PathBuf> },
    /// A server was sent the text, and must open no path that it names. `dataset_info` is the text
    /// of that file, and may be empty.
    Pasted { dataset_info: String },
}

impl Origin {
    /// Returns the origin of a command that was typed in the working directory.
    pub fn local(dataset_info: Option<&Path>) -> Origin {
        Origin::Local { folder: PathBuf::new(), dataset_info: dataset_info.map(Path::to_owned) }
    }

    /// Returns the origin of the text of `file`.
    pub fn within(mut self, file: &Path) -> Origin {
        if let (Origin::Local { folder, .. }, Some(parent)) = (&mut self, file.parent()) {
            *folder = parent.to_owned();
        }
        self
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self, Origin::Local { .. })
    }

    /// Returns whether the user's own environment switches a variable on.
    pub(super) fn switches_on(&self, variable: &str) -> bool {
        self.is_local() && is_true(&[variable])
    }

    /// Reads a file from the working directory, or else from beside the imported one.
    pub(super) fn read(&self, name: &str) -> Result<(PathBuf, String), Message> {
        let Origin::Local { folder, .. } = self else {
            return Err(msg!("import-names-file", path = excerpt(name)));
        };
        let places = [PathBuf::from(name), folder.join(name)];
        let path = places.iter().find(|path| path.is_file()).unwrap_or(&places[0]);
        Ok((path.clone(), read_text(path)?))
    }

    /// Returns the folder of LLaMA-Factory's data files, and the entries of its list of datasets.
    pub(super) fn dataset_info(&self, dataset_dir: &str) -> Result<(PathBuf, Values), Message> {
        let usual = Path::new(dataset_dir).join(DATASET_INFO);
        let (path, text) = match self {
            Origin::Pasted { dataset_info } if dataset_info.trim().is_empty() => {
                return Err(msg!("import-paste-dataset-info"));
            }
            Origin::Pasted { dataset_info } => (usual, dataset_info.clone()),
            Origin::Local { dataset_info: Some(path), .. } => (path.clone(), read_text(path)?),
            Origin::Local { folder, dataset_info: None } => {
                let mut places =
                    vec![usual.clone(), folder.join(&usual), folder.join(DATASET_INFO)];
                places.dedup();
                let Some(path) = places.iter().find(|path| path.is_file()) else {
                    let places = list(places.iter().map(|path| path.display()));
                    return Err(msg!("import-no-dataset-info", places = places));
                };
                (path.clone(), read_text(path)?)
            }
        };
        let entries = serde_json::from_str::<Values>(&text)
            .map_err(|error| msg!("import-bad-dataset-info", detail = error.to_string()))?;
        Ok((path.parent().map(Path::to_owned).unwrap_or_default(), entries))
    }
}
