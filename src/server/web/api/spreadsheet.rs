//! Serves jobs as CSV, escaped so that no user's text can become a spreadsheet formula.

use std::collections::BTreeSet;
use std::convert::Infallible;

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use nibble::msg;
use nibble::params::{Params, plain};

use super::listing::chosen_jobs;
use crate::curves::{Curves, STEP_METRICS};
use crate::error::ServiceError;
use crate::store::Job;
use crate::web::{ApiError, App, Shared};

fn text_cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\r']);
    let guard = if is_formula && !text.parse::<f64>().is_ok_and(f64::is_finite) { "'" } else { "" };
    format!("\"{guard}{}\"", text.replace('"', "\"\""))
}

fn number_cell<N: ToString + Copy + Into<f64>>(number: Option<N>) -> String {
    number
        .filter(|&number| number.into().is_finite())
        .map(|number| number.to_string())
        .unwrap_or_default()
}

fn line(cells: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(cells).join(",") + "\r\n"
}

/// Returns the header row. Its byte order mark makes Excel read UTF-8.
fn header_row(names: impl IntoIterator<Item = impl Into<String>>) -> String {
    format!(
        "\u{feff}{}",
        line(["job".into(), "name".into()].into_iter().chain(names.into_iter().map(Into::into)))
    )
}

/// Only the metric of a named validation set holds a user's text, which needs quoting.
fn metric_cell(name: &str) -> String {
    if name.contains('/') { text_cell(name) } else { name.to_owned() }
}

fn first_cells(job: &Job) -> [String; 2] {
    [job.id.to_string(), text_cell(job.params.job.name.as_deref().unwrap_or_default())]
}

fn download(name: &str, body: impl Into<Body>) -> Response {
    let disposition = format!("attachment; filename=\"nibble-{name}.csv\"");
    (
        [
            (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
            (header::CONTENT_DISPOSITION, disposition),
        ],
        body.into(),
    )
        .into_response()
}

async fn jobs_of(app: &App, query: Option<String>) -> Result<Vec<Job>, ApiError> {
    let ids = chosen_jobs(query.as_deref()).map_err(ApiError::at)?;
    match app.queue.jobs(&ids).await? {
        _ if ids.is_empty() => {
            Err(ServiceError::at("jobs", msg!("param-required", name = "jobs")).into())
        }
        jobs if jobs.len() < ids.len() => Err(ServiceError::no_such_job().into()),
        jobs => Ok(jobs),
    }
}

/// Returns a row for each step that was logged or evaluated.
fn step_rows(
    curves: &Curves,
    first: [String; 2],
    [metrics, figures]: [BTreeSet<String>; 2],
) -> impl Iterator<Item = String> + use<> {
    let mut steps = curves.steps.clone();
    let evaluations = curves.evaluations.clone();
    let figures = Vec::from_iter(
        figures.iter().map(|name| curves.figures.get(name).cloned().unwrap_or_default()),
    );
    let unlogged = evaluations
        .keys()
        .filter(|step| curves.steps.binary_search_by_key(step, |(own, _)| own).is_err());
    steps.extend(unlogged.map(|&step| (step, [f32::NAN; STEP_METRICS.len()])));
    steps.sort_by_key(|(step, _)| *step);
    steps.into_iter().map(move |(step, numbers)| {
        let scores = metrics
            .iter()
            .map(|name| number_cell(evaluations.get(&step).and_then(|all| all.get(name).copied())));
        let own = figures.iter().map(|points| {
            number_cell(
                points.binary_search_by_key(&step, |(own, _)| *own).ok().map(|at| points[at].1),
            )
        });
        line(
            first
                .clone()
                .into_iter()
                .chain([step.to_string()])
                .chain(numbers.map(|number| number_cell(Some(number))))
                .chain(scores)
                .chain(own),
        )
    })
}

pub async fn metrics(
    State(app): State<Shared>,
    RawQuery(query): RawQuery,
) -> Result<Response, ApiError> {
    let jobs = jobs_of(&app, query).await?;
    let [mut metrics, mut figures] = [const { BTreeSet::new() }; 2];
    for job in &jobs {
        let names = |curves: &Curves| (curves.metric_names(), curves.figure_names());
        let names = app.curves.with(job.id, app.queue.folder(job.id).events(), names).await?;
        metrics.extend(names.0);
        figures.extend(names.1);
    }
    let names = ["step"].into_iter().chain(STEP_METRICS.map(|(name, _)| name)).map(String::from);
    let header_row = header_row(
        names
            .chain(metrics.iter().map(|name| metric_cell(&format!("valid_{name}"))))
            .chain(figures.clone()),
    );
    let of_job = move |job: Job| {
        let app = app.clone();
        let first = first_cells(&job);
        let metrics = [metrics.clone(), figures.clone()];
        async move {
            let rows = app.curves.with(job.id, app.queue.folder(job.id).events(), |curves| {
                step_rows(curves, first, metrics)
            });
            stream::iter(rows.await.into_iter().flatten())
                .ready_chunks(256)
                .map(|rows| rows.concat())
        }
    };
    let chunks = stream::iter([header_row]).chain(stream::iter(jobs).then(of_job).flatten());
    Ok(download("metrics", Body::from_stream(chunks.map(Ok::<_, Infallible>).fuse())))
}

/// Serves a row for each job, with the parameters that differ and the results.
pub async fn comparison(
    State(app): State<Shared>,
    RawQuery(query): RawQuery,
) -> Result<Response, ApiError> {
    const RESULTS: [&str; 7] = [
        "status",
        "loss",
        "accuracy",
        "model_bytes",
        "peak_memory_mib",
        "throughput",
        "train_seconds",
    ];
    let jobs = jobs_of(&app, query).await?;
    let differing = Params::differing(jobs.iter().map(|job| &job.params));
    // The other metrics come last, so that the columns before them keep their places.
    let evaluations = jobs.iter().filter_map(|job| job.summary.as_ref()?.eval.as_ref());
    let mut others =
        BTreeSet::from_iter(evaluations.flat_map(|all| all.keys().map(String::as_str)));
    others.retain(|name| !RESULTS.contains(name));
    let row = |job: &Job| {
        let values = job.params.values();
        let summary = job.summary.as_ref();
        let settings = differing.iter().map(|field| {
            text_cell(&if field.applies(&values) {
                plain(&values[&field.name])
            } else {
                String::new()
            })
        });
        let score = |name: &str| summary?.eval.as_ref()?.get(name).copied();
        let numbers = [
            score("loss"),
            score("accuracy"),
            summary.map(|summary| summary.model_bytes as f64),
            summary.map(|summary| summary.peak_memory_mib as f64),
            summary.and_then(|summary| {
                summary.speed.tokens_per_second.or(summary.speed.samples_per_second)
            }),
            summary.map(|summary| summary.train_seconds),
        ];
        line(
            first_cells(job)
                .into_iter()
                .chain(settings)
                .chain([job.status.name()])
                .chain(numbers.map(number_cell))
                .chain(others.iter().map(|name| number_cell(score(name)))),
        )
    };
    let names = differing.iter().map(|field| field.name.as_str()).chain(RESULTS).map(String::from);
    let header_row = header_row(names.chain(others.iter().map(|name| metric_cell(name))));
    Ok(download(
        "comparison",
        String::from_iter([header_row].into_iter().chain(jobs.iter().map(row))),
    ))
}
