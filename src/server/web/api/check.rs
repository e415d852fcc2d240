//! Handles `POST /jobs/check`, which validates and estimates a job without queueing it.

use axum::Json;
use axum::extract::State;
use nibble::params::Values;
use schemars::JsonSchema;
use serde::Serialize;

use super::body::JsonOrForm;
use crate::accounts::Principal;
use crate::queue::Purpose;
use crate::store::JobId;
use crate::web::language::Language;
use crate::web::problem::FieldMessage;
use crate::web::{ApiError, Shared};

#[derive(Serialize, JsonSchema)]
pub struct Check {
    params: Values,
    warnings: Vec<FieldMessage>,
    estimate: Estimate,
}

#[derive(Serialize, JsonSchema)]
struct Estimate {
    steps: u64,
    train_rows: usize,
    valid_rows: usize,
    /// This counts a text model's parameters, without those of its vision encoder or a task's head.
    parameters: Option<u64>,
    /// A `qat` job exports a model of this size.
    file_bytes: Option<u64>,
    /// This predicts `summary.peak_memory_mib`.
    peak_memory_mib: u64,
    /// On a GPU, this leaves out the memory that other programs hold.
    device_memory_mib: u64,
    /// This is true if the peak leaves a tenth of the device free.
    fits: bool,
    /// If the job does not fit, these changes make it fit, where any can.
    remedy: Option<Values>,
    /// This counts the steps alone, and is known once a similar job has run here.
    train_seconds: Option<f64>,
    /// The time is estimated from this job.
    like_job: Option<JobId>,
}

pub async fn check(
    State(app): State<Shared>,
    Language(lang): Language,
    principal: Principal,
    JsonOrForm(values): JsonOrForm,
) -> Result<Json<Check>, ApiError> {
    let (checked, _) = app.queue.check(values, &principal, Purpose::Preview).await?;
    let expected = app.queue.expected_time(&checked).await?;
    let memory = checked.estimate.expect("the server knows its hardware");
    let train_rows = checked.train_rows;
    let valid_rows = checked.valid_rows;
    Ok(Json(Check {
        params: checked.params.values(),
        warnings: checked.warnings.iter().map(|error| FieldMessage::of(error, lang)).collect(),
        estimate: Estimate {
            steps: memory.steps,
            train_rows,
            valid_rows,
            parameters: memory.parameters,
            file_bytes: memory.file_bytes,
            peak_memory_mib: memory.peak_bytes >> 20,
            device_memory_mib: memory.device_bytes >> 20,
            fits: memory.fits(),
            remedy: memory.remedy.map(|(changes, _)| changes),
            train_seconds: expected.as_ref().map(|expected| expected.seconds),
            like_job: expected.map(|expected| expected.like_job),
        },
    }))
}
