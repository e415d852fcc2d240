//! Trying a finished job.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::{StreamExt, stream};
use nibble::data::tabular::{Column, Schema};
use nibble::params::Task;
use nibble::protocol::{Answer, Event, Record, RunState};
use serde_json::json;

use super::Page;
use super::job_view::JobView;
use crate::store::{Job, Status};
use crate::web::api::body::Flat;
use crate::web::api::questions;
use crate::web::{ApiError, Shared};
use crate::wording;

#[derive(Template)]
#[template(path = "playground.html")]
struct PlaygroundPage<'a> {
    page: &'a Page,
    view: JobView,
    is_chat: bool,
    /// Its chats are about an image.
    sees: bool,
    /// Of a table.
    features: Vec<Column>,
}

impl PlaygroundPage<'_> {
    /// Each one's name and label.
    fn inputs(&self) -> Vec<(&'static str, String)> {
        let names =
            self.view.job.params.job.task.spec().inputs.iter().filter(|_| self.features.is_empty());
        names.map(|&name| (name, self.page.t(&format!("input-{name}")))).collect()
    }
}

pub async fn show(State(app): State<Shared>, page: Page, job: Job) -> Response {
    if job.status != Status::Succeeded {
        return Redirect::to(&format!("/jobs/{}", job.id)).into_response();
    }
    let (task, result) = (job.params.job.task, app.queue.folder(job.id).model());
    let schema = (task == Task::Tabular).then(|| Schema::read(&result).ok()).flatten();
    let (features, view) = (
        schema.map(|schema| schema.features).unwrap_or_default(),
        JobView { job, lang: page.lang },
    );
    page.render(&PlaygroundPage {
        page: &page,
        view,
        is_chat: task.is_chat(),
        sees: task == Task::Vlm,
        features,
    })
}

/// The events that `playground.js` shows.
pub async fn ask(
    State(app): State<Shared>,
    page: Page,
    job: Job,
    Flat(values): Flat,
) -> Result<Response, ApiError> {
    let conversation = app.queue.ask(&job, questions::read(&job, &values)?).await?;
    let (note, mut loading) = (json!({"note": page.say(&conversation.note)}), RunState::default());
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
    Ok(questions::streamed(stream::iter([note]).chain(events).map(|event| event.to_string())))
}
