//! Making, listing and steering jobs.

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use nibble::fault::{AtField, Fault, Findings};
use nibble::i18n::{Lang, excerpt, list as list_of};
use nibble::msg;
use nibble::params::{Values, plain};
use nibble::run::{Progress, Summary};
use schemars::JsonSchema;
use serde::Serialize;

use super::body::Flat;
use crate::queue::Purpose;
use crate::store::{Job, JobId, Status};
use crate::web::language::Language;
use crate::web::problem::Note;
use crate::web::{API, Problem, Shared, form_values};

pub const DEFAULT_LIMIT: u32 = 50;
pub const MAX_LIMIT: u32 = 1000;

type Reply<T> = Result<Json<T>, Problem>;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Job")]
pub struct JobBody {
    id: JobId,
    status: Status,
    /// Its place among the waiting jobs, from 1.
    queue_position: Option<u32>,
    /// Every parameter, resolved.
    params: Values,
    progress: Progress,
    summary: Option<Summary>,
    error: Option<String>,
    warnings: Vec<Note>,
    created_at: String,
    started_at: Option<String>,
    finished_at: Option<String>,
}

impl JobBody {
    fn of(job: Job, lang: Lang) -> JobBody {
        let time = |seconds| jiff::Timestamp::from_second(seconds).unwrap_or_default().to_string();
        let warnings = job.current_warnings().into_iter();
        JobBody {
            warnings: warnings
                .map(|(field, message)| Note { field: field.map(Into::into), message: message.render(lang) })
                .collect(),
            id: job.id,
            status: job.status,
            queue_position: job.queue_position,
            params: job.params.values(),
            progress: job.state.progress,
            summary: job.summary,
            error: job.error.map(|message| message.render(lang)),
            created_at: time(job.created_at),
            started_at: job.started_at.map(time),
            finished_at: job.finished_at.map(time),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct JobList {
    jobs: Vec<JobBody>,
    /// The `cursor` of the next page.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Check {
    params: Values,
    warnings: Vec<Note>,
    estimate: Estimate,
}

#[derive(Serialize, JsonSchema)]
struct Estimate {
    steps: u64,
    train_rows: usize,
    valid_rows: usize,
    /// As `summary.peak_memory_mib` will measure it.
    peak_memory_mib: u64,
    device_memory_mib: u64,
    /// Whether the peak leaves a tenth of the device free.
    fits: bool,
    /// Where it does not: the parameters to change, if any would do.
    remedy: Option<Values>,
    /// Of the steps alone, once a like job has run here.
    train_seconds: Option<f64>,
    /// That job.
    like_job: Option<JobId>,
}

/// Which jobs to list.
pub struct Listing {
    pub status: Option<Status>,
    pub cursor: Option<JobId>,
    pub limit: u32,
}

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Listing, Problem> {
        let query = form_values(parts.uri.query().unwrap_or_default().as_bytes());
        let mut findings = Findings::default();
        let status = query.get("status").map(plain).filter(|name| !name.is_empty()).and_then(|name| {
            let unknown =
                msg!("value-not-a-choice", value = excerpt(&name), choices = list_of(Status::ALL.map(Status::name)));
            findings.keep(Status::ALL.into_iter().find(|status| status.name() == name).ok_or(unknown).at("status"))
        });
        let cursor = findings.keep(counting_number(&query, "cursor", u32::MAX)).flatten().map(JobId::from);
        let limit = findings.keep(counting_number(&query, "limit", MAX_LIMIT)).flatten().unwrap_or(DEFAULT_LIMIT);
        if findings.errors.is_empty() {
            Ok(Listing { status, cursor, limit })
        } else {
            Err(Problem::invalid(findings.errors))
        }
    }
}

fn counting_number(values: &Values, name: &str, max: u32) -> Result<Option<u32>, Fault> {
    let Some(text) = values.get(name).map(plain).filter(|text| !text.is_empty()) else { return Ok(None) };
    let number = text.parse().ok().filter(|number| (1..=max).contains(number));
    number
        .map(Some)
        .ok_or_else(|| msg!("value-out-of-range", value = excerpt(&text), range = format!("[1, {max}]")))
        .at(name)
}

pub async fn create(
    State(app): State<Shared>,
    Language(lang): Language,
    headers: HeaderMap,
    Flat(values): Flat,
) -> Result<impl IntoResponse, Problem> {
    let key = headers
        .get("idempotency-key")
        .filter(|key| !key.is_empty())
        .map(|key| key.as_bytes().escape_ascii().to_string());
    let job = app.queue.submit(values, key, false).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("{API}/jobs/{}", job.id))], Json(JobBody::of(job, lang))))
}

pub async fn check(State(app): State<Shared>, Language(lang): Language, Flat(values): Flat) -> Reply<Check> {
    let checked = app.queue.check(values, Purpose::Look).await?;
    let expected = app.queue.expected_time(&checked).await?;
    let memory = checked.estimate.expect("the server knows its hardware");
    let (train_rows, valid_rows) = (checked.train_rows, checked.valid_rows);
    Ok(Json(Check {
        params: checked.params.values(),
        warnings: checked.warnings.iter().map(|fault| Note::of(fault, lang)).collect(),
        estimate: Estimate {
            steps: checked.params.total_steps(train_rows),
            train_rows,
            valid_rows,
            peak_memory_mib: memory.peak_bytes >> 20,
            device_memory_mib: memory.room.bytes >> 20,
            fits: memory.fits(),
            remedy: memory.remedy.map(|(changes, _)| changes),
            train_seconds: expected.as_ref().map(|expected| expected.seconds),
            like_job: expected.map(|expected| expected.like_job),
        },
    }))
}

pub async fn list(State(app): State<Shared>, Language(lang): Language, listing: Listing) -> Reply<JobList> {
    let (jobs, next) = app.queue.store.page(listing.status, listing.cursor, listing.limit).await?;
    Ok(Json(JobList {
        jobs: jobs.into_iter().map(|job| JobBody::of(job, lang)).collect(),
        next: next.map(|id| id.to_string()),
    }))
}

pub async fn show(Language(lang): Language, job: Job) -> Json<JobBody> {
    Json(JobBody::of(job, lang))
}

pub async fn stop(State(app): State<Shared>, Language(lang): Language, job: Job) -> Reply<JobBody> {
    Ok(Json(JobBody::of(app.queue.stop(job.id).await?, lang)))
}

pub async fn resume(State(app): State<Shared>, Language(lang): Language, job: Job) -> Reply<JobBody> {
    Ok(Json(JobBody::of(app.queue.resume(job.id).await?, lang)))
}

pub async fn move_in_queue(
    State(app): State<Shared>,
    Language(lang): Language,
    job: Job,
    Flat(values): Flat,
) -> Reply<JobBody> {
    let missing = || Fault::new("position", msg!("param-required", name = "position"));
    let place = counting_number(&values, "position", u32::MAX).and_then(|place| place.ok_or_else(missing));
    let place = place.map_err(|fault| Problem::invalid(vec![fault]))?;
    Ok(Json(JobBody::of(app.queue.move_to(job.id, place).await?, lang)))
}

pub async fn delete(State(app): State<Shared>, job: Job) -> Result<StatusCode, Problem> {
    app.queue.delete(job.id).await?;
    Ok(StatusCode::NO_CONTENT)
}
