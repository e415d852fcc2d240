//! Exports finished jobs. Each export is made when it is first asked for, and is kept in the run's
//! `exports/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nibble::io::files::{ignore_missing, write_json};
use nibble::msg;
use nibble::protocol::{
    Action, Answer, Event, ExportRequest, Exported, FORMAT_VERSION, Progress, Query, Record,
    RunFolder, RunState, read_versioned,
};
use nibble::util::i18n::{ErrorKind, Message};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::{block_in_place, spawn_blocking};

use super::Queue;
use crate::error::ServiceError;
use crate::store::{Job, JobId, Status};
use crate::trainer;

/// The content of `exports/NAME.json`, which is written last. Its path is the model's, relative to
/// `exports/`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Export {
    format_version: u64,
    #[serde(flatten)]
    pub made: Exported,
    pub warnings: Vec<Message>,
}

#[derive(Clone)]
pub enum ExportState {
    Waiting,
    Working(Progress),
    Failed(Message),
    Done(Export),
}

#[derive(Default)]
pub struct Exports {
    /// Exports run one at a time, since each takes all the cores.
    turn: tokio::sync::Mutex<()>,
    /// These are the exports that are under way or have failed.
    unfinished: Mutex<BTreeMap<(JobId, String), watch::Receiver<ExportState>>>,
}

impl ExportState {
    pub fn is_active(&self) -> bool {
        matches!(self, ExportState::Waiting | ExportState::Working(_))
    }
}

impl Queue {
    fn stored_export(&self, id: JobId, name: &str) -> Option<Export> {
        let exports = self.folder(id).exports();
        let export: Export = read_versioned(&exports.join(format!("{name}.json"))).ok()??;
        exports.join(&export.made.path).exists().then_some(export)
    }

    /// Returns the state of each of a job's exports, by name.
    pub fn exports(&self, id: JobId) -> BTreeMap<String, ExportState> {
        let files = std::fs::read_dir(self.folder(id).exports()).into_iter().flatten().flatten();
        let names = files
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned()));
        let unfinished =
            self.exports.unfinished.lock().expect("no holder panics").clone().into_iter();
        let own = unfinished
            .filter(|((job, _), _)| *job == id)
            .map(|((_, name), state)| (name, state.borrow().clone()));
        own.chain(names.filter_map(|name| {
            self.stored_export(id, &name).map(|done| (name, ExportState::Done(done)))
        }))
        .collect()
    }

    pub(super) fn refuse_while_exporting(&self, id: JobId) -> Result<(), ServiceError> {
        let is_busy = self.exports(id).values().any(ExportState::is_active);
        if is_busy { Err(ServiceError::Conflict(msg!("job-being-exported"))) } else { Ok(()) }
    }

    /// Starts an export, which goes on whether or not anyone waits for it.
    pub fn begin_export(
        self: &Arc<Self>,
        job: &Job,
        request: ExportRequest,
    ) -> Result<watch::Receiver<ExportState>, ServiceError> {
        if job.status != Status::Succeeded {
            return Err(ServiceError::Conflict(msg!("job-no-model")));
        }
        let settled = request
            .settle(&job.params)
            .map_err(|error| ServiceError::at(&error.field, error.message))?;
        let id = job.id;
        let name = settled.name();
        let queue = Arc::clone(self);
        let mut unfinished = self.exports.unfinished.lock().expect("no holder panics");
        if let Some(state) =
            unfinished.get(&(id, name.clone())).filter(|state| state.borrow().is_active())
        {
            return Ok(state.clone());
        }
        if let Some(export) = self.stored_export(id, &name) {
            return Ok(watch::channel(ExportState::Done(export)).1);
        }
        let (state, watched) = watch::channel(ExportState::Waiting);
        unfinished.insert((id, name.clone()), watched.clone());
        tokio::spawn(async move {
            let made = queue.make_export(id, name.clone(), request, state.clone()).await;
            queue.measure_disk_use(id, true).await;
            if made.is_ok() {
                queue.exports.unfinished.lock().expect("no holder panics").remove(&(id, name));
            }
            let to_message = |error: anyhow::Error| {
                error.downcast().unwrap_or_else(|error| {
                    msg!("trainer-error", detail = format!("{error:#}"))
                        .with_kind(ErrorKind::Failed)
                })
            };
            state.send_replace(made.map_or_else(
                |error| ExportState::Failed(to_message(error.into_error())),
                ExportState::Done,
            ));
        });
        Ok(watched)
    }

    pub async fn export(
        self: &Arc<Self>,
        job: &Job,
        request: ExportRequest,
    ) -> Result<Export, ServiceError> {
        match self.begin_export(job, request)?.wait_for(|state| !state.is_active()).await?.clone() {
            ExportState::Done(export) => Ok(export),
            ExportState::Failed(message) => Err(ServiceError::of_trainer(message)),
            ExportState::Waiting | ExportState::Working(_) => unreachable!("it was waited for"),
        }
    }

    async fn make_export(
        &self,
        id: JobId,
        name: String,
        request: ExportRequest,
        state: watch::Sender<ExportState>,
    ) -> Result<Export, ServiceError> {
        let _turn = self.exports.turn.lock().await;
        // A clean-up that began before this export must not remove what the export writes.
        drop(self.deletions.hold().await);
        let folder = self.folder(id);
        let exports = folder.exports();
        let output = folder.exports().join(&name);
        let remove_partial = || {
            remove_drafts(&exports)?;
            ignore_missing(std::fs::remove_dir_all(&output))
        };
        block_in_place(remove_partial)?;
        self.restrict_paths().await?;
        // It runs on the CPU, so that it takes no memory from a running job's GPU.
        let action = Action::Export { request, output: output.join("") };
        let query = Query { result: folder.path().to_owned(), device: "cpu".into(), action };
        let work = move || {
            let mut run = RunState::default();
            let mut result = serde_json::Value::Null;
            let mut warnings = Vec::new();
            state.send_replace(ExportState::Working(Progress::default()));
            trainer::ask(&query, |answer| {
                match answer {
                    Answer::Progress { phase, done, total } => {
                        run.apply(Record::now(Event::Phase { phase, done, total }))
                    }
                    Answer::Result(value) => result = value,
                    Answer::Warning(message) => warnings.push(message),
                    _ => {}
                }
                state.send_replace(ExportState::Working(run.progress.clone()));
                true
            })?;
            let mut made: Exported = serde_json::from_value(result)?;
            made.path = PathBuf::from(made.path.strip_prefix(folder.exports())?);
            let export = Export { format_version: FORMAT_VERSION, made, warnings };
            write_json(&folder.exports().join(format!("{name}.json")), &export)?;
            anyhow::Ok(export)
        };
        let made = spawn_blocking(work).await?;
        if made.is_err() {
            block_in_place(remove_partial).ok();
        }
        Ok(made?)
    }

    /// Removes what the exports that an earlier server was making have left behind.
    pub(super) async fn remove_export_drafts(&self) {
        let _turn = self.exports.turn.lock().await;
        let runs = self.data_dir.join("runs");
        let remove = move || {
            for run in std::fs::read_dir(runs).into_iter().flatten().flatten() {
                remove_drafts(&RunFolder::new(run.path()).exports()).ok();
            }
        };
        spawn_blocking(remove).await.ok();
    }
}

/// Removes the temporary folders that killed exports have left in a run's `exports/`.
fn remove_drafts(exports: &Path) -> std::io::Result<()> {
    let entries = std::fs::read_dir(exports).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(".tmp"))
        .try_for_each(|draft| ignore_missing(std::fs::remove_dir_all(draft.path())))
}
