//! Evaluates a job's models on request. The evaluations are numbered, and kept in the run's `evaluations/`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use nibble::io::files::write_json;
use nibble::msg;
use nibble::protocol::{CheckpointChoice, EvalRequest, Evaluated, FORMAT_VERSION, read_versioned};
use nibble::util::i18n::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Queue;
use super::background::{Answered, Pending, Work, WorkState, names_in, next_number};
use crate::error::ServiceError;
use crate::store::{Job, JobId};

/// The content of `evaluations/NUMBER.json`.
#[derive(Serialize, Deserialize)]
pub struct Evaluation {
    format_version: u64,
    pub request: EvalRequest,
    /// The model had the weights of this step.
    pub step: u64,
    #[serde(flatten)]
    pub result: Evaluated,
    pub warnings: Vec<Message>,
}

/// An evaluation with its state, which is `Done` exactly if the evaluation is there.
pub type EvaluationEntry = (WorkState, Option<Evaluation>);

impl Queue {
    pub fn evaluation(&self, id: JobId, number: u32) -> Option<EvaluationEntry> {
        let folder = self.folder(id).evaluations();
        // The state is read first, since an evaluation is stored before it counts as ended.
        let unfinished = self.background.unfinished_in(&folder).remove(&number.to_string());
        let stored = || read_versioned(&folder.join(format!("{number}.json"))).ok().flatten();
        unfinished.map(|state| (state, None)).or_else(|| Some((WorkState::Done, Some(stored()?))))
    }

    pub fn evaluations(&self, id: JobId) -> BTreeMap<u32, EvaluationEntry> {
        let folder = self.folder(id).evaluations();
        let names =
            self.background.unfinished_in(&folder).into_keys().chain(names_in(&folder, "json"));
        let numbers = names.filter_map(|name| name.parse().ok());
        numbers.filter_map(|number| Some((number, self.evaluation(id, number)?))).collect()
    }

    /// Removes an evaluation. One that is under way is cancelled first.
    pub async fn delete_evaluation(&self, id: JobId, number: &str) -> Result<(), ServiceError> {
        let number = number.parse().ok().filter(|&number| self.evaluation(id, number).is_some());
        let number = number.ok_or_else(|| ServiceError::NotFound(msg!("evaluation-not-found")))?;
        let path = self.folder(id).evaluations().join(number.to_string());
        Ok(self.background.delete(&path).await?)
    }

    /// Starts an evaluation, and returns its number and its state.
    pub fn begin_evaluation(
        self: &Arc<Self>,
        job: &Job,
        request: EvalRequest,
        checkpoint: Option<CheckpointChoice>,
    ) -> Result<(u32, watch::Receiver<WorkState>), ServiceError> {
        let checkpoint = self.model_step(job, checkpoint)?;
        let folder = self.folder(job.id).evaluations();
        let mut unfinished = self.background.unfinished();
        let number = next_number(&unfinished, &folder);
        let pending = Pending { work: Work::Evaluation(request), checkpoint };
        Ok((number, self.begin(&mut unfinished, job.id, folder.join(number.to_string()), pending)?))
    }
}

pub(super) fn store(
    path: &Path,
    request: EvalRequest,
    step: u64,
    Answered { result, warnings }: Answered,
) -> Result<(), ServiceError> {
    let result = serde_json::from_value(result)?;
    let evaluation = Evaluation { format_version: FORMAT_VERSION, request, step, result, warnings };
    Ok(write_json(&path.with_added_extension("json"), &evaluation)?)
}
