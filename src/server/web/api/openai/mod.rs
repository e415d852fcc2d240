//! Serves OpenAI's API. A job's result is the model `job-ID`, a checkpoint of it `job-ID@STEP`, and the
//! model before its training `job-ID-base`.

pub mod chat;
pub mod completions;
pub mod embeddings;
mod options;
mod responding;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use nibble::msg;
use nibble::params::{Objective, Task};
use nibble::protocol::CheckpointChoice;
use nibble::util::i18n::{Lang, excerpt};
use serde_json::{Value, json};

use crate::store::Job;
use crate::web::{ApiError, App, Shared};

/// Renders an error in the shape that OpenAI's clients expect.
pub fn error_body(api_error: &ApiError, lang: Lang) -> Value {
    let kind =
        if api_error.status.is_server_error() { "server_error" } else { "invalid_request_error" };
    let error = api_error.errors.first();
    let code = error.map_or(&api_error.message, |error| &error.message).key.as_str();
    json!({
        "error": {
            "message": api_error.causes(lang).join(" "),
            "type": kind,
            "param": error.map(|error| &error.field),
            "code": code,
        },
    })
}

fn model_object(id: &str, created: i64, owner: Option<&str>) -> Value {
    json!({"id": id, "object": "model", "created": created, "owned_by": owner.unwrap_or("nibble")})
}

fn embeds(task: Task) -> bool {
    task.spec().objective == Objective::Embedding
}

fn is_served(task: Task) -> bool {
    task.writes_text() || embeds(task)
}

/// What a model's name refers to.
struct NamedModel {
    name: String,
    job: Job,
    checkpoint: Option<CheckpointChoice>,
    is_base: bool,
}

impl NamedModel {
    /// A bare number is accepted too. The job's task must be one that `suits` the route.
    async fn find(app: &App, name: &str, suits: fn(Task) -> bool) -> Result<NamedModel, ApiError> {
        let unknown =
            || ApiError::new(StatusCode::NOT_FOUND, msg!("openai-no-model", name = excerpt(name)));
        let rest = name.trim_start_matches("job-").trim_start_matches('#');
        let is_base = rest.ends_with("-base");
        let rest = rest.trim_end_matches("-base");
        let (number, checkpoint) = match rest.split_once('@') {
            Some((number, step)) => (number, Some(step.parse().map_err(|_| unknown())?)),
            None => (rest, None),
        };
        let job = app.queue.store.job(number.parse().map_err(|_| unknown())?).await?;
        let job = job.filter(|job| is_served(job.params.job.task)).ok_or_else(unknown)?;
        let task = job.params.job.task;
        if app.queue.model_step(&job, checkpoint).is_err() || (is_base && !task.writes_text()) {
            return Err(unknown());
        }
        if !suits(task) {
            let other = msg!("openai-other-kind", name = excerpt(name), task = task.to_string());
            return Err(ApiError::new(StatusCode::BAD_REQUEST, other));
        }
        Ok(NamedModel { name: name.to_owned(), job, checkpoint, is_base })
    }
}

pub async fn models(State(app): State<Shared>) -> Result<Json<Value>, ApiError> {
    let tasks = Vec::from_iter(Task::ALL.iter().copied().filter(|&task| is_served(task)));
    let jobs = app.queue.store.succeeded_in(&tasks).await?;
    let cards = jobs.iter().map(|(id, finished_at, owner)| {
        model_object(&format!("job-{id}"), *finished_at, owner.as_deref())
    });
    Ok(Json(json!({"object": "list", "data": Value::from_iter(cards)})))
}

pub async fn model(
    State(app): State<Shared>,
    Path(name): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let NamedModel { job, .. } = NamedModel::find(&app, &name, is_served).await?;
    Ok(Json(model_object(&name, job.finished_at.unwrap_or_default(), job.owner.as_deref())))
}
