//! Pushes a job's result or exports to a hub. The pushes are numbered, and recorded in the run's
//! `pushes/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nibble::io::files::write_json;
use nibble::io::hub::{BatchHooks, Session};
use nibble::msg;
use nibble::plan::preflight::Checked;
use nibble::plan::push::{Destination, ModelFiles, Pushed};
use nibble::protocol::{Event, FORMAT_VERSION, Record, RunState, read_versioned};
use nibble::util::error::FieldError;
use nibble::util::i18n::{Message, excerpt};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::Queue;
use super::background::{Pending, Work, WorkState, names_in, next_number};
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::store::{Job, JobId, Status};

#[derive(Clone, Serialize, Deserialize)]
pub struct PushRequest {
    pub destination: Destination,
    /// Without the name of an export, the job's result is pushed.
    pub export: Option<String>,
    /// A user's token stays in memory.
    #[serde(skip)]
    token: Option<String>,
    /// This keeps the next server from going on with its own token in place of the user's.
    has_own_token: bool,
}

/// The content of `pushes/NUMBER.json`, which is written when the push begins and when it ends.
#[derive(Serialize, Deserialize)]
pub struct Push {
    format_version: u64,
    pub request: PushRequest,
    pub pushed: Option<Pushed>,
    pub warnings: Vec<Message>,
    error: Option<Message>,
}

impl PushRequest {
    pub fn new(destination: Destination, export: Option<String>, token: Option<String>) -> Self {
        PushRequest { destination, export, has_own_token: token.is_some(), token }
    }

    fn record(&self, path: &Path, outcome: Option<Result<Pushed, Message>>) -> std::io::Result<()> {
        let error = outcome.clone().and_then(Result::err);
        let pushed = outcome.and_then(Result::ok);
        let warnings = pushed.iter().flat_map(|pushed| pushed.warnings.clone()).collect();
        let request = self.clone();
        let push = Push { format_version: FORMAT_VERSION, request, pushed, warnings, error };
        write_json(&path.with_added_extension("json"), &push)
    }

    /// Sends the model at `source`. This blocks its thread.
    fn send(
        &self,
        source: &Path,
        state: &watch::Sender<WorkState>,
        cancellation: CancellationToken,
    ) -> Result<Pushed, Message> {
        if self.has_own_token && self.token.is_none() {
            return Err(msg!("push-token-forgotten"));
        }
        let mut run = RunState::default();
        state.send_replace(WorkState::Working(run.progress.clone().into()));
        let watched = cancellation.clone();
        let hooks =
            BatchHooks::new(|wait| tracing::warn!("{wait}"), move || watched.is_cancelled());
        let session = Session { token: self.token.clone(), hooks: Some(hooks) };
        self.destination.push(&ModelFiles::find(source)?, session, &mut |phase, done, total| {
            run.apply(Record::now(Event::Phase { phase, done, total }));
            state.send_replace(WorkState::Working(run.progress.clone().into()));
            if cancellation.is_cancelled() { Err(msg!("push-cancelled")) } else { Ok(()) }
        })
    }
}

/// Switches off the `push_to_hub` of a member's job, with a warning. The server's token could
/// overwrite any repository of its account.
pub(super) fn withhold_server_token(checked: &mut Checked, user: &Principal) {
    if !user.is_admin && std::mem::take(&mut checked.params.logging.push_to_hub) {
        let warning = msg!("push-skipped", reason = msg!("push-needs-own-token"));
        checked.warnings.retain(|warning| warning.field != "push_to_hub");
        checked.warnings.push(FieldError::new("push_to_hub", warning));
    }
}

impl Queue {
    /// Returns a job's pushes by number, each with its state.
    pub fn pushes(&self, id: JobId) -> BTreeMap<u32, (WorkState, Push)> {
        let folder = self.folder(id).pushes();
        // The states are read first, since a push is recorded before it counts as ended.
        let mut unfinished = self.background.unfinished_in(&folder);
        let entry = |name: String| {
            let mut push: Push = read_versioned(&folder.join(format!("{name}.json"))).ok()??;
            let state = match (unfinished.remove(&name), &push.pushed, &push.error) {
                (Some(state), ..) if state.is_active() => state,
                (_, Some(_), _) => WorkState::Done,
                (_, None, Some(error)) => WorkState::Failed(error.clone()),
                (state, None, None) => state?,
            };
            push.pushed.take_if(|_| state.is_active());
            Some((name.parse().ok()?, (state, push)))
        };
        names_in(&folder, "json").into_iter().filter_map(entry).collect()
    }

    /// Cancels a push that is under way, and removes its record.
    pub async fn delete_push(&self, id: JobId, number: &str) -> Result<(), ServiceError> {
        let number = number.parse().ok().filter(|number| self.pushes(id).contains_key(number));
        let number = number.ok_or_else(|| ServiceError::NotFound(msg!("push-not-found")))?;
        Ok(self.background.delete(&self.folder(id).pushes().join(number.to_string())).await?)
    }

    /// Starts a push that a user has asked for, and returns its number and its state.
    pub fn begin_push(
        self: &Arc<Self>,
        job: &Job,
        user: &Principal,
        request: PushRequest,
    ) -> Result<(u32, watch::Receiver<WorkState>), ServiceError> {
        match &request.export {
            Some(name) if !self.exports(job.id).contains_key(name) => {
                let unknown = msg!("push-no-such-export", name = excerpt(name));
                return Err(ServiceError::at("export", unknown));
            }
            None if job.status != Status::Succeeded => {
                return Err(ServiceError::Conflict(msg!("job-no-model")));
            }
            _ => {}
        }
        if !request.has_own_token && !user.is_admin {
            return Err(ServiceError::at("token", msg!("push-needs-own-token")));
        }
        let session = Session { token: request.token.clone(), hooks: None };
        let uploader = request.destination.hub.uploader(session);
        uploader.map_err(|reason| ServiceError::at("token", reason))?;
        self.start_push(job.id, request)
    }

    /// Starts the push of a job that has `push_to_hub`. Failing to start it does not fail the job.
    pub(super) fn push_if_asked(self: &Arc<Self>, job: &Job) {
        let Some(destination) = Destination::of_job(&job.params, &self.folder(job.id)) else {
            return;
        };
        if let Err(error) = self.start_push(job.id, PushRequest::new(destination, None, None)) {
            tracing::error!("job {}: {:#}", job.id, error.into_error());
        }
    }

    fn start_push(
        self: &Arc<Self>,
        id: JobId,
        request: PushRequest,
    ) -> Result<(u32, watch::Receiver<WorkState>), ServiceError> {
        let folder = self.folder(id).pushes();
        let mut unfinished = self.background.unfinished();
        let number = next_number(&unfinished, &folder);
        let path = folder.join(number.to_string());
        std::fs::create_dir_all(folder)?;
        request.record(&path, None)?;
        let pending = Pending { work: Work::Push(request), checkpoint: None };
        Ok((number, self.begin(&mut unfinished, id, path, pending)?))
    }

    pub(super) async fn run_push(
        &self,
        id: JobId,
        path: &Path,
        request: PushRequest,
        state: &watch::Sender<WorkState>,
        cancellation: &CancellationToken,
    ) -> Result<(), ServiceError> {
        let source = self.source_of(id, &request);
        let (own, state, cancellation) = (request.clone(), state.clone(), cancellation.clone());
        let outcome = spawn_blocking(move || own.send(&source, &state, cancellation)).await?;
        request.record(path, Some(outcome.clone()))?;
        outcome.map(drop).map_err(ServiceError::of_trainer)
    }

    fn source_of(&self, id: JobId, request: &PushRequest) -> PathBuf {
        let run = self.folder(id);
        request.export.as_ref().map_or(run.path().to_owned(), |name| run.exports().join(name))
    }
}
