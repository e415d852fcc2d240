//! Serves the playground, where a user tries a finished job's model.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::{StreamExt, stream};
use nibble::data::tabular::{Column, Schema};
use nibble::params::{Modality, RowKind};
use nibble::protocol::{Answer, Event, Record, RunState};
use serde_json::json;

use super::PageContext;
use super::job_view::JobView;
use crate::accounts::Principal;
use crate::store::{Job, Status};
use crate::web::api::body::JsonOrForm;
use crate::web::api::questions;
use crate::web::{ApiError, Shared};
use crate::wording;

#[derive(Template)]
#[template(path = "playground.html")]
struct PlaygroundPage<'a> {
    page: &'a PageContext,
    view: JobView,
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

pub async fn show(State(app): State<Shared>, page: PageContext, job: Job) -> Response {
    if job.status != Status::Succeeded {
        return Redirect::to(&format!("/jobs/{}", job.id)).into_response();
    }
    let task = job.params.job.task;
    let model_folder = app.queue.folder(job.id).model();
    let schema = match task.spec().modality {
        Modality::Table => Schema::read(&model_folder).ok(),
        Modality::Text | Modality::Image => None,
    };
    let features = schema.map(|schema| schema.features).unwrap_or_default();
    let view = JobView { job, lang: page.lang };
    page.render(&PlaygroundPage {
        page: &page,
        view,
        is_chat: task.is_chat(),
        is_image_chat: task.spec().rows == RowKind::ImageChats,
        features,
    })
}

/// Streams the answer to a question, as the server-sent events that `playground.js` shows.
pub async fn ask(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    job: Job,
    JsonOrForm(values): JsonOrForm,
) -> Result<Response, ApiError> {
    let conversation = app.queue.ask(&principal, &job, questions::read(&job, &values)?).await?;
    let note = json!({"note": page.say(&conversation.note)});
    let mut loading = RunState::default();
    let events = conversation.into_stream().map(move |answer| match answer {
        Answer::Progress { phase, done, total } => {
            loading.apply(Record::now(Event::Phase { phase, done, total }));
            json!({"waiting": wording::activity(&loading.progress, page.lang).join(" · ")})
        }
        Answer::Text(text) => json!({"text": text}),
        Answer::Result(result) => json!({"result": result}),
        Answer::Warning(message) => json!({"note": page.say(&message)}),
        Answer::Failed(message) => json!({"error": page.say(&message)}),
        Answer::To(..) => unreachable!("its session has unwrapped it"),
    });
    Ok(questions::sse_response(stream::iter([note]).chain(events).map(|event| event.to_string())))
}
