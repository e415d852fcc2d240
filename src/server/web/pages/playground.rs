//! Serves the playground, where a user tries a job's result or one of its checkpoints.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use nibble::data::tabular::{Column, Schema};
use nibble::params::{Modality, RowKind, Values};
use nibble::protocol::{Answer, Event, Record, RunState};
use serde_json::json;

use super::PageContext;
use super::checkpoints::ModelChoice;
use super::job::back_to;
use super::job_view::JobView;
use crate::accounts::Principal;
use crate::store::Job;
use crate::web::api::body::JsonOrForm;
use crate::web::api::questions;
use crate::web::{ApiError, Shared};
use crate::wording;

#[derive(Template)]
#[template(path = "playground.html")]
struct PlaygroundPage<'a> {
    page: &'a PageContext,
    view: JobView,
    model: ModelChoice<'a>,
    is_chat: bool,
    /// Whether each chat is about an image.
    is_image_chat: bool,
    /// The input columns of a tabular model. Other models have none.
    features: Vec<Column>,
}

impl PlaygroundPage<'_> {
    /// Returns the name and the label of each text input.
    fn inputs(&self) -> Vec<(&'static str, String)> {
        let names =
            self.view.job.params.job.task.spec().inputs.iter().filter(|_| self.features.is_empty());
        names.map(|&name| (name, self.page.t(&format!("input-{name}")))).collect()
    }
}

pub async fn show(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    job: Job,
) -> Result<Response, ApiError> {
    let Some(model) = ModelChoice::of(&app, &page, &job).await? else {
        return Ok(back_to(&job).into_response());
    };
    let task = job.params.job.task;
    let run = app.queue.folder(job.id);
    let schema = match (task.spec().modality, model.step.filter(|_| !run.model().exists())) {
        (Modality::Table, None) => Schema::read(&run.model()).ok(),
        (Modality::Table, Some(step)) => {
            // A checkpoint's columns are written when it is first used, so it is asked about an empty row.
            let query = format!("checkpoint={step}");
            questions::ask(&app, &principal, &job, Some(&query), &Values::new())
                .await?
                .result()
                .await
                .ok();
            Schema::read(&run.snapshot(step).model()).ok()
        }
        (Modality::Text | Modality::Image, _) => None,
    };
    let features = schema.map(|schema| schema.features).unwrap_or_default();
    let view = JobView { job, lang: page.lang };
    Ok(page.render(&PlaygroundPage {
        page: &page,
        model,
        view,
        is_chat: task.is_chat(),
        is_image_chat: task.spec().rows == RowKind::ImageChats,
        features,
    }))
}

/// Streams the answer to a question, as the server-sent events that `playground.js` shows.
pub async fn ask(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    job: Job,
    JsonOrForm(values): JsonOrForm,
) -> Result<Response, ApiError> {
    let conversation = questions::ask(&app, &principal, &job, page.uri.query(), &values).await?;
    let note = json!({"note": page.say(&conversation.note)});
    let mut loading = RunState::default();
    let events = conversation.into_stream().map(move |answer| match answer {
        Answer::Progress { phase, done, total } => {
            loading.apply(Record::now(Event::Phase { phase, done, total }));
            json!({"waiting": wording::activity(&loading.progress, page.lang).join(" · ")})
        }
        Answer::Text(text) => json!({"text": text}),
        Answer::Result(result) => json!({"result": result}),
        Answer::Warning(message) => json!({"warning": page.say(&message)}),
        Answer::Failed(message) => json!({"error": page.say(&message)}),
        Answer::To(..) | Answer::Deltas(_) => {
            unreachable!("the page asks for no completion, and its session unwraps answers")
        }
    });
    Ok(questions::sse_response(stream::iter([note]).chain(events).map(|event| event.to_string())))
}
