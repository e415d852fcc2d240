//! Exports a job's models. Each export is made when it is first asked for, and is kept in the run's
//! `exports/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nibble::io::files::{ignore_missing, write_json};
use nibble::protocol::{CheckpointChoice, ExportRequest, Exported, FORMAT_VERSION, read_versioned};
use nibble::util::i18n::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Queue;
use super::background::{Answered, Pending, Work, WorkState, names_in};
use crate::error::ServiceError;
use crate::store::{Job, JobId};

/// The content of `exports/NAME.json`, which is written last. Its path is the model's, relative to
/// `exports/`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Export {
    format_version: u64,
    #[serde(flatten)]
    pub made: Exported,
    /// An export of the job's result has none.
    pub checkpoint: Option<u64>,
    pub warnings: Vec<Message>,
}

impl Queue {
    pub fn stored_export(&self, id: JobId, name: &str) -> Option<Export> {
        let exports = self.folder(id).exports();
        let export: Export = read_versioned(&exports.join(format!("{name}.json"))).ok()??;
        exports.join(&export.made.path).exists().then_some(export)
    }

    /// Returns a job's finished exports, by name.
    pub fn exports(&self, id: JobId) -> BTreeMap<String, Export> {
        let names = names_in(&self.folder(id).exports(), "json").into_iter();
        names
            .filter_map(|name| self.stored_export(id, &name).map(|export| (name, export)))
            .collect()
    }

    /// Returns a job's finished exports, and the states of those that are under way or have failed.
    /// No name is in both.
    pub fn export_states(
        &self,
        id: JobId,
    ) -> (BTreeMap<String, Export>, BTreeMap<String, WorkState>) {
        // The states are read first, since an export is stored before it counts as ended.
        let unfinished = self.background.unfinished_in(&self.folder(id).exports());
        let mut made = self.exports(id);
        made.retain(|name, _| !unfinished.contains_key(name));
        (made, unfinished)
    }

    /// Starts an export unless it exists or is under way, and returns its name and its state.
    pub fn begin_export(
        self: &Arc<Self>,
        job: &Job,
        request: ExportRequest,
        checkpoint: Option<CheckpointChoice>,
    ) -> Result<(String, watch::Receiver<WorkState>), ServiceError> {
        let checkpoint = self.model_step(job, checkpoint)?;
        let settled = request
            .settle(&job.params)
            .map_err(|error| ServiceError::at(&error.field, error.message))?;
        let name =
            checkpoint.map_or(settled.name(), |step| format!("{}-step{step}", settled.name()));
        let path = self.folder(job.id).exports().join(&name);
        let mut unfinished = self.background.unfinished();
        let state = match unfinished
            .get(&path)
            .map(|(state, _)| state)
            .filter(|state| state.borrow().is_active())
        {
            Some(state) => state.clone(),
            None if self.stored_export(job.id, &name).is_some() => {
                watch::channel(WorkState::Done).1
            }
            None => self.begin(
                &mut unfinished,
                job.id,
                path,
                Pending { work: Work::Export(request), checkpoint },
            )?,
        };
        Ok((name, state))
    }
}

/// Records the export that a trainer has written to the folder `path`.
pub(super) fn store(
    path: &Path,
    checkpoint: Option<u64>,
    Answered { result, warnings }: Answered,
) -> Result<(), ServiceError> {
    let mut made: Exported = serde_json::from_value(result)?;
    made.path = PathBuf::from(made.path.strip_prefix(path.parent().expect("it is in `exports/`"))?);
    let export = Export { format_version: FORMAT_VERSION, made, checkpoint, warnings };
    Ok(write_json(&path.with_added_extension("json"), &export)?)
}

/// Removes what an earlier attempt has left of an export. Its record goes too, since it would make
/// the next attempt look finished as soon as that has a folder.
pub(super) fn remove_partial(path: &Path) -> std::io::Result<()> {
    ignore_missing(std::fs::remove_file(path.with_added_extension("json")))?;
    remove_drafts(path.parent().expect("it is in `exports/`"))?;
    ignore_missing(std::fs::remove_dir_all(path))
}

/// Removes the temporary folders that killed exports have left in a run's `exports/`.
pub(super) fn remove_drafts(exports: &Path) -> std::io::Result<()> {
    let entries = std::fs::read_dir(exports).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(".tmp"))
        .try_for_each(|draft| ignore_missing(std::fs::remove_dir_all(draft.path())))
}
