//! Handles the routes that list and keep a job's checkpoints, and that change where its training ends.

use axum::Json;
use axum::extract::{Path, State};
use nibble::msg;
use nibble::params::Values;
use nibble::protocol::{Checkpoint, CheckpointChoice};
use nibble::util::error::FieldError;
use schemars::JsonSchema;
use serde::Serialize;

use super::body::JsonOrForm;
use super::jobs::JobBody;
use super::listing::flag;
use crate::error::ServiceError;
use crate::store::{Job, Status};
use crate::web::language::Language;
use crate::web::{ApiError, App, Shared};

#[derive(Serialize, JsonSchema)]
pub struct CheckpointList {
    checkpoints: Vec<Checkpoint>,
}

pub async fn of_job(app: &App, job: &Job) -> Result<Vec<Checkpoint>, ApiError> {
    let folder = app.queue.folder(job.id);
    if folder.checkpoint_steps().is_empty() {
        return Ok(Vec::new());
    }
    let (params, plan) = (job.params.clone(), job.state.plan.clone());
    let listed = app.curves.with(job.id, folder.events(), move |curves| {
        folder.list_checkpoints(&params, plan.as_ref(), |step| {
            curves.evaluations.get(&(step as u32)).cloned()
        })
    });
    Ok(listed.await?)
}

pub async fn list(State(app): State<Shared>, job: Job) -> Result<Json<CheckpointList>, ApiError> {
    Ok(Json(CheckpointList { checkpoints: of_job(&app, &job).await? }))
}

/// Keeps or releases the checkpoint of a route's `{name}`, as the request's `keep` says.
pub async fn set_kept(app: &App, job: &Job, name: &str, values: &Values) -> Result<(), ApiError> {
    let missing = || FieldError::new("keep", msg!("param-required", name = "keep"));
    let is_kept =
        flag(values, "keep").and_then(|keep| keep.ok_or_else(missing)).map_err(ApiError::at)?;
    let choice = name.parse::<CheckpointChoice>();
    let step = choice.and_then(|choice| app.queue.folder(job.id).choose_checkpoint(choice));
    app.queue.folder(job.id).set_kept(step.map_err(ServiceError::NotFound)?, is_kept)?;
    app.queue.measure_disk_use(job.id, job.status == Status::Succeeded).await;
    Ok(())
}

pub async fn keep(
    State(app): State<Shared>,
    job: Job,
    Path((_, name)): Path<(String, String)>,
    JsonOrForm(values): JsonOrForm,
) -> Result<Json<CheckpointList>, ApiError> {
    set_kept(&app, &job, &name, &values).await?;
    list(State(app), job).await
}

pub async fn finish(
    State(app): State<Shared>,
    Language(lang): Language,
    job: Job,
) -> Result<Json<JobBody>, ApiError> {
    Ok(Json(JobBody::of(app.queue.finish_now(&job).await?, lang)))
}

pub async fn extend(
    State(app): State<Shared>,
    Language(lang): Language,
    job: Job,
    JsonOrForm(values): JsonOrForm,
) -> Result<Json<JobBody>, ApiError> {
    Ok(Json(JobBody::of(app.queue.extend(&job, values).await?, lang)))
}
