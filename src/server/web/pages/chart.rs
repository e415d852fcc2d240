//! Which charts a page has, and the points that fill them.

use askama::Template;
use axum::Json;
use axum::extract::{RawQuery, State};
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::Page;
use super::job_view::validated_metrics;
use crate::curves::JOBS_KEPT;
use crate::store::Job;
use crate::web::api::listing::number_in;
use crate::web::{API, ApiError, Shared, form_values};

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Panel {
    name: String,
    is_share: bool,
    title: String,
    /// Each series' name and label.
    lines: Value,
    empty: String,
}

pub struct Charts {
    /// Where each job's points are, with its label.
    pub sources: Value,
    /// Changes when there is more to draw.
    pub version: String,
    pub csv: String,
    /// The first is the loss.
    pub panels: Vec<Panel>,
}

/// `1,2,3`
pub fn numbers(jobs: &[&Job]) -> String {
    Vec::from_iter(jobs.iter().map(|job| job.id.to_string())).join(",")
}

impl Charts {
    /// Several jobs are overlaid, a colour each.
    pub fn of(all: &[&Job], page: &Page) -> Charts {
        let jobs = &all[..all.len().min(JOBS_KEPT)];
        let any = |holds: fn(&Job) -> bool| jobs.iter().any(|job| holds(job));
        let (has_begun, is_validated) =
            (any(|job| job.state.progress.step > 0), any(|job| job.state.eval_before.is_some()));
        let panel = |name: &str, title: String, lines: &[(&str, &str)]| Panel {
            name: name.to_owned(),
            is_share: name.strip_prefix("valid_").is_some_and(nibble::metrics::is_share),
            title,
            lines: lines.iter().map(|(series, label)| json!([series, page.t(label)])).collect(),
            empty: page.t("chart-empty"),
        };
        let plain = |name, title: &str, is_due: bool| {
            is_due.then(|| panel(name, page.t(title), &[(name, "chart-value")]))
        };
        let loss = match jobs.len() {
            1 => panel(
                "loss",
                page.t("job-loss"),
                &[("loss", "chart-train"), ("valid_loss", "chart-valid")],
            ),
            _ => panel("loss", page.t("figure-loss"), &[("loss", "chart-train")]),
        };
        let unit = |job: &&Job| match job.params.job.task {
            task if task.is_vision() => "chart-images-per-second",
            task if task.reads_tokens() => "chart-tokens-per-second",
            _ => "chart-rows-per-second",
        };
        let throughput = jobs
            .iter()
            .map(unit)
            .reduce(|a, b| if a == b { a } else { "figure-speed" })
            .unwrap_or_default();
        let mut scores = Vec::from_iter(plain(
            "valid_loss",
            "figure-valid-loss",
            is_validated && jobs.len() > 1,
        ));
        for (metric, label) in jobs.iter().flat_map(|job| validated_metrics(job, page.lang)) {
            let name = format!("valid_{metric}");
            if scores.iter().all(|known| known.name != name) {
                scores.push(panel(&name, label, &[(&name, "chart-valid")]));
            }
        }
        let others = [
            plain(
                "temperature",
                "figure-temperature",
                has_begun && any(|job| job.params.quantization.is_slb()),
            ),
            plain("lr", "param-learning_rate", has_begun),
            plain(
                "grad_norm",
                "chart-gradient-norm",
                has_begun && any(|job| !job.params.job.grows_trees()),
            ),
            plain("throughput", throughput, has_begun),
            plain("peak_memory_mib", "chart-memory", has_begun),
        ];
        let source = |job: &&Job| json!({"url": format!("{}/jobs/{}/chart", page.root, job.id), "label": format!("#{}", job.id)});
        let version = |job: &&Job| {
            format!(
                "{}:{:?} ",
                job.state.progress.step,
                job.state
                    .eval
                    .as_ref()
                    .or(job.state.eval_before.as_ref())
                    .and_then(|metrics| metrics.get("loss"))
            )
        };
        Charts {
            sources: jobs.iter().map(source).collect(),
            version: jobs.iter().map(version).collect(),
            csv: format!("{}{API}/metrics.csv?jobs={}", page.root, numbers(all)),
            panels: [loss].into_iter().chain(scores).chain(others.into_iter().flatten()).collect(),
        }
    }
}

/// Takes `from` and `to`, which are steps, and `smoothing`.
pub async fn series(
    State(app): State<Shared>,
    job: Job,
    RawQuery(query): RawQuery,
) -> Result<impl IntoResponse, ApiError> {
    let query = form_values(query.unwrap_or_default().as_bytes());
    let number = |name, most: f64| number_in(&query, name, 0.0..=most).map_err(ApiError::at);
    let shown = number("from", f64::MAX)?.unwrap_or(0.0) as u32
        ..=number("to", f64::MAX)?.unwrap_or(f64::MAX) as u32;
    let smoothing = number("smoothing", 0.999)?.unwrap_or(0.0) as f32;
    Ok(Json(
        app.curves
            .with(job.id, app.queue.folder(job.id).events(), move |curves| {
                curves.series(shown, smoothing)
            })
            .await?,
    ))
}
