//! Serves the page that pushes a job's models to a hub and lists its pushes.

use askama::Template;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use nibble::io::hub::Hub;
use nibble::params::Values;
use nibble::plan::push::{Pushed, usual_name};
use nibble::protocol::typed;

use super::PageContext;
use super::exports::activity;
use super::job::back_to;
use super::job_view::JobView;
use crate::accounts::Principal;
use crate::queue::Push;
use crate::store::{Job, Status};
use crate::web::api::pushes::request;
use crate::web::{ApiError, App, Shared, form_values, text_of};

#[derive(Template)]
#[template(path = "pushes.html")]
struct PushesPage<'a> {
    page: &'a PageContext,
    view: JobView,
    /// Each model that can be pushed has its value of `export` and its label.
    models: Vec<(String, String)>,
    typed: Values,
    errors: Vec<String>,
    pushes: Vec<PushEntry>,
}

pub struct PushEntry {
    pub number: u32,
    pub model: String,
    pub repo: String,
    pub pushed: Option<Pushed>,
    /// This says what a push that is not done is doing, or why it has failed.
    pub activity: Result<String, String>,
    pub warnings: Vec<String>,
}

impl PushEntry {
    /// Returns a job's pushes, newest first.
    pub fn all(app: &App, page: &PageContext, job: &Job) -> Vec<PushEntry> {
        let pushes = app.queue.pushes(job.id).into_iter().rev();
        Vec::from_iter(pushes.map(|(number, (state, Push { request, pushed, warnings, .. }))| {
            PushEntry {
                number,
                model: request.export.unwrap_or_else(|| page.t("model-result")),
                repo: request.destination.repo,
                pushed,
                activity: activity(&state, page),
                warnings: warnings.iter().map(|warning| page.say(warning)).collect(),
            }
        }))
    }

    fn is_active(&self) -> bool {
        self.pushed.is_none() && self.activity.is_ok()
    }
}

impl PushesPage<'_> {
    fn is_active(&self) -> bool {
        self.pushes.iter().any(PushEntry::is_active)
    }

    fn value_of(&self, name: &str) -> String {
        text_of(&self.typed, name)
    }

    /// Returns each hub's value and label.
    fn hubs(&self) -> Vec<(String, String)> {
        let label = |hub: &str| self.page.lang.attribute("param-hub", &format!("choice-{hub}"));
        Vec::from_iter(
            Hub::ALL.iter().map(typed).map(|hub| (hub.clone(), label(&hub).unwrap_or(hub))),
        )
    }
}

fn render(
    app: &App,
    page: &PageContext,
    job: Job,
    typed: Values,
    error: Option<ApiError>,
) -> Response {
    let view = JobView { job, lang: page.lang };
    let job = &view.job;
    if !view.has_model() {
        return back_to(job).into_response();
    }
    let result = (job.status == Status::Succeeded).then(|| (String::new(), page.t("model-result")));
    let exports = app.queue.exports(job.id).into_keys().map(|name| (name.clone(), name));
    let pushes = PushesPage {
        page,
        models: result.into_iter().chain(exports).collect(),
        typed,
        errors: error.iter().flat_map(|error| error.causes(page.lang)).collect(),
        pushes: PushEntry::all(app, page, job),
        view,
    };
    (error.map_or(StatusCode::OK, |error| error.status), page.render(&pushes)).into_response()
}

pub async fn show(State(app): State<Shared>, page: PageContext, job: Job) -> Response {
    let repo = job.params.logging.hub_model_id.clone();
    let repo = repo.unwrap_or_else(|| usual_name(&job.params, &app.queue.folder(job.id)));
    let usual = [("repo", repo), ("hub", typed(job.params.job.hub))];
    let usual = usual.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect();
    render(&app, &page, job, usual, None)
}

fn to_list(job: &Job) -> Redirect {
    Redirect::to(&format!("/jobs/{}/pushes", job.id))
}

pub async fn begin(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    job: Job,
    body: Bytes,
) -> Response {
    let typed = form_values(&body);
    let begun = request(&typed, &job)
        .and_then(|request| Ok(app.queue.begin_push(&job, &principal, request)?));
    match begun {
        Ok(_) => to_list(&job).into_response(),
        Err(error) => render(&app, &page, job, typed, Some(error)),
    }
}

pub async fn delete(
    State(app): State<Shared>,
    job: Job,
    Path((_, name)): Path<(String, String)>,
) -> Result<Redirect, ApiError> {
    app.queue.delete_push(job.id, &name).await?;
    Ok(to_list(&job))
}
