//! Says where a model's files are, and resolves that to a base and an adapter.

use std::path::PathBuf;

use serde_json::Value;

use super::{Adapter, ModelSource};
use crate::io::files::absolute;
use crate::io::hub::{Hub, Revision};
use crate::msg;
use crate::params::Params;
use crate::protocol::{CheckpointChoice, RunFolder};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::Message;

/// The file that makes an exported folder one that Nibble loads.
pub const MANIFEST: &str = "nibble.json";

pub struct ModelLocation {
    /// The base model's id on `hub`, its folder, or the name of a built-in model.
    pub model: String,
    pub hub: Hub,
    pub revision: Option<String>,
    /// The folder of an adapter for that base, or of a fully tuned model that replaces it.
    pub trained: Option<String>,
    /// If this is given, it stands for the base's JSON files, and nothing is looked up.
    pub outline: Option<&'static Value>,
}

pub(super) struct Resolved {
    pub adapter: Option<Adapter>,
    /// The name of the model that holds the base's weights.
    pub name: String,
    /// The parameter that gave that name, at which an error in the model is reported.
    pub field: &'static str,
}

impl ModelLocation {
    /// Returns the model that a job starts from.
    pub fn of_job(params: &Params) -> ModelLocation {
        ModelLocation {
            model: params.job.model.clone(),
            hub: params.job.hub,
            revision: params.job.model_revision.clone(),
            trained: params.tuning.init_from.clone(),
            outline: None,
        }
    }

    /// Opens the files of the model that `resolve` has named.
    pub(super) fn open(&self, name: &str) -> Result<ModelSource, Message> {
        let revision = Revision { hub: self.hub, name: self.revision.as_deref() };
        match self.outline {
            Some(files) => Ok(ModelSource::of_outline(name, files)),
            None => ModelSource::find(name, revision, "config.json"),
        }
    }

    pub(super) fn resolve(&self) -> Result<Resolved, FieldError> {
        let trained = self.trained.as_deref().map(result_folder).transpose()?;
        let adapter = trained.as_deref().map(Adapter::open).transpose().at("init_from")?.flatten();
        Ok(match trained.filter(|_| adapter.is_none()) {
            Some(tuned) => {
                Resolved { adapter, name: tuned.display().to_string(), field: "init_from" }
            }
            None => Resolved { adapter, name: self.model.clone(), field: "model" },
        })
    }
}

/// Splits `RUN@STEP` into its parts. An `@` is part of the path if that folder exists.
pub fn run_at_checkpoint(typed: &str) -> (&str, Option<CheckpointChoice>) {
    let exists =
        || crate::io::allowed_paths::admit(&absolute(typed)).is_ok() && absolute(typed).exists();
    let parts =
        typed.rsplit_once('@').and_then(|(run, step)| Some((run, Some(step.parse().ok()?))));
    parts.filter(|_| !exists()).unwrap_or((typed, None))
}

/// Returns the result folder that `init_from` means, which may name a run, the result in it, or one of
/// its checkpoints whose model has been made.
pub fn result_folder(typed: &str) -> Result<PathBuf, FieldError> {
    let folder = match run_at_checkpoint(typed) {
        (run, Some(CheckpointChoice::Step(step))) => {
            RunFolder::new(absolute(run)).snapshot(step).path().to_owned()
        }
        _ => absolute(typed),
    };
    crate::io::allowed_paths::admit(&folder).at("init_from")?;
    let is_result = |folder: &PathBuf| {
        ["adapter_config.json", "config.json"].iter().any(|name| folder.join(name).exists())
    };
    [folder.join("model"), folder]
        .into_iter()
        .find(is_result)
        .ok_or_else(|| msg!("init-no-result", path = typed))
        .at("init_from")
}
