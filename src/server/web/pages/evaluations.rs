//! Serves the page that evaluates a job's models and shows the results.

use askama::Template;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::params::{ReplyMetric, Values, entries, last_component};
use nibble::protocol::{EvalRequest, Metrics};
use nibble::util::i18n::list;

use super::PageContext;
use super::checkpoints::ModelChoice;
use super::exports::activity;
use super::job::back_to;
use super::job_view::JobView;
use super::scores::{ReplyTable, ScoreTable};
use crate::queue::EvaluationEntry;
use crate::store::Job;
use crate::uploads::Upload;
use crate::web::api::evaluations::request;
use crate::web::api::listing::checkpoint;
use crate::web::{ApiError, App, Shared, form_values, text_of};
use crate::wording;

#[derive(Template)]
#[template(path = "evaluations.html")]
struct EvaluationsPage<'a> {
    page: &'a PageContext,
    view: JobView,
    model: ModelChoice<'a>,
    typed: Values,
    errors: Vec<String>,
    uploads: Vec<Upload>,
    /// The newest comes first.
    entries: Vec<(u32, Entry)>,
}

enum Entry {
    Active(String),
    Failed(String),
    Done(Box<Done>),
}

struct Done {
    subject: String,
    warnings: Vec<String>,
    scores: ScoreTable,
    replies: Option<ReplyTable>,
}

impl Entry {
    fn of(number: u32, (state, stored): EvaluationEntry, job: &Job, page: &PageContext) -> Entry {
        let Some(own) = stored else {
            return activity(&state, page).map_or_else(Entry::Failed, Entry::Active);
        };
        let data = match &own.request.data_path[..] {
            [] => page.t("evaluations-own-data"),
            paths => list(paths.iter().map(|path| last_component(path))),
        };
        let key = if own.result.base.is_some() {
            "evaluations-subject-with-base"
        } else {
            "evaluations-subject"
        };
        let numbers = own.result.metrics.as_object().into_iter().flatten();
        let metrics = Metrics::from_iter(
            numbers.filter_map(|(name, value)| Some((name.clone(), value.as_f64()?))),
        );
        Entry::Done(Box::new(Done {
            subject: page.say(&msg!(key, step = own.step, data = data)),
            warnings: own.warnings.iter().map(|warning| page.say(warning)).collect(),
            scores: ScoreTable::new(
                job.params.job.task,
                own.result.base.as_ref(),
                Some(&metrics),
                page.lang,
            ),
            replies: ReplyTable::new(
                format!("replies-{number}"),
                own.step,
                own.result.replies,
                page.lang,
            ),
        }))
    }
}

impl EvaluationsPage<'_> {
    fn is_active(&self) -> bool {
        self.entries.iter().any(|(_, entry)| matches!(entry, Entry::Active(_)))
    }

    fn value_of(&self, name: &str) -> String {
        text_of(&self.typed, name)
    }

    /// Returns each metric on replies, with its label and whether it is ticked.
    fn metrics(&self) -> Vec<(String, String, bool)> {
        let ticked = self.value_of("eval_metrics");
        let option = |name: String| {
            let is_ticked = entries(&ticked).any(|own| own == name);
            (name.clone(), wording::metric(&name, self.page.lang), is_ticked)
        };
        ReplyMetric::ALL.iter().map(ReplyMetric::to_string).map(option).collect()
    }
}

async fn render(
    app: &App,
    page: &PageContext,
    job: Job,
    typed: Values,
    error: Option<ApiError>,
) -> Result<Response, ApiError> {
    let Some(model) = ModelChoice::of(app, page, &job).await? else {
        return Ok(back_to(&job).into_response());
    };
    let (all, uploads) =
        tokio::task::block_in_place(|| (app.queue.evaluations(job.id), app.uploads.list()));
    let evaluations = EvaluationsPage {
        page,
        model,
        typed,
        errors: error.iter().flat_map(|error| error.causes(page.lang)).collect(),
        uploads,
        entries: all
            .into_iter()
            .rev()
            .map(|(number, entry)| (number, Entry::of(number, entry, &job, page)))
            .collect(),
        view: JobView { job, lang: page.lang },
    };
    Ok((error.map_or(StatusCode::OK, |error| error.status), page.render(&evaluations))
        .into_response())
}

pub async fn show(
    State(app): State<Shared>,
    page: PageContext,
    job: Job,
) -> Result<Response, ApiError> {
    let mut typed = job.params.values();
    typed.retain(|name, _| name == "eval_metrics" || name == "answer_pattern");
    typed.insert("with_base".to_owned(), true.into());
    render(&app, &page, job, typed, None).await
}

pub async fn begin(
    State(app): State<Shared>,
    page: PageContext,
    job: Job,
    body: Bytes,
) -> Result<Response, ApiError> {
    let mut typed = form_values(&body);
    // A browser sends nothing for a checkbox that is not ticked.
    if job.params.job.task.writes_replies() {
        typed.entry("eval_metrics").or_insert(EvalRequest::NO_METRICS.into());
    }
    let start = || {
        Ok::<_, ApiError>(app.queue.begin_evaluation(
            &job,
            request(&typed)?,
            checkpoint(&typed)?,
        )?)
    };
    match start() {
        Ok(_) => {
            Ok(Redirect::to(&format!("/jobs/{}/evaluations{}", job.id, page.checkpoint_query()))
                .into_response())
        }
        Err(error) => render(&app, &page, job, typed, Some(error)).await,
    }
}

pub async fn delete(
    State(app): State<Shared>,
    job: Job,
    Path((_, name)): Path<(String, String)>,
) -> Result<Redirect, ApiError> {
    app.queue.delete_evaluation(job.id, &name).await?;
    Ok(Redirect::to(&format!("/jobs/{}/evaluations", job.id)))
}
