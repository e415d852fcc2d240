//! Chooses the charts that a page shows, and serves their data points.

use askama::Template;
use axum::Json;
use axum::extract::{RawQuery, State};
use axum::response::IntoResponse;
use nibble::metrics::set_and_metric;
use nibble::params::Modality;
use nibble::protocol::Metrics;
use serde_json::{Value, json};

use super::PageContext;
use super::job_view::validated_metrics;
use crate::curves::JOBS_KEPT;
use crate::store::Job;
use crate::web::api::listing::number_in;
use crate::web::{API, ApiError, Shared, form_values};
use crate::wording;

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Panel {
    name: String,
    is_share: bool,
    title: String,
    /// A JSON array with the name and the label of each series.
    lines: Value,
    empty: String,
}

pub struct Charts {
    /// A JSON array with the label of each job and the URL of its points.
    pub sources: Value,
    /// This value changes whenever there is more to draw, which makes `chart.js` fetch again.
    pub version: String,
    pub csv: String,
    /// The first panel shows the loss, or GRPO's reward.
    pub panels: Vec<Panel>,
}

/// Joins the jobs' ids with commas, as in `1,2,3`.
pub fn id_list(jobs: &[&Job]) -> String {
    Vec::from_iter(jobs.iter().map(|job| job.id.to_string())).join(",")
}

/// Returns the panels of a GRPO job's own figures, beginning with its reward.
fn reward_panels(job: &Job, page: &PageContext) -> Vec<Panel> {
    let panel = |name: String, is_validated: bool| {
        let of_validation =
            is_validated.then(|| json!([format!("valid_{name}"), page.t("chart-valid-greedy")]));
        Panel {
            is_share: nibble::metrics::is_share(&name),
            title: wording::metric(&name, page.lang),
            lines: [json!([name, page.t("chart-train-sampled")])]
                .into_iter()
                .chain(of_validation)
                .collect(),
            empty: page.t("chart-empty"),
            name,
        }
    };
    let has_reference = job.params.copies_reference() || !job.params.tuning.changes_base();
    let validated = ["reward".to_owned(), "reply_length".to_owned()]
        .into_iter()
        .chain(job.params.reward_metrics());
    let others = has_reference.then_some("kl").into_iter().chain(["equal_groups", "cut_replies"]);
    // A live page keeps a chart's lines, so these must be known before the first validation.
    let is_validated = job.params.asks_for_validation() || job.state.eval_before.is_some();
    validated
        .map(|name| panel(name, is_validated))
        .chain(others.map(|name| panel(name.to_owned(), false)))
        .collect()
}

impl Charts {
    /// Returns the charts of one job, or of several overlaid with a colour each.
    pub fn of(all: &[&Job], page: &PageContext) -> Charts {
        let jobs = &all[..all.len().min(JOBS_KEPT)];
        let any = |holds: fn(&Job) -> bool| jobs.iter().any(|job| holds(job));
        let has_begun = any(|job| job.state.progress.step > 0);
        let is_validated = any(|job| job.state.eval_before.is_some());
        let panel = |name: &str, title: String, lines: &[(&str, &str)]| Panel {
            name: name.to_owned(),
            is_share: name.strip_prefix("valid_").is_some_and(nibble::metrics::is_share),
            title,
            lines: lines.iter().map(|(series, label)| json!([series, page.t(label)])).collect(),
            empty: page.t("chart-empty"),
        };
        let single_line = |name, title: &str, is_shown: bool| {
            is_shown.then(|| panel(name, page.t(title), &[(name, "chart-value")]))
        };
        let of_rewards = match jobs {
            [job] if job.params.job.task.samples_replies() => reward_panels(job, page),
            _ => Vec::new(),
        };
        let loss = match jobs.len() {
            1 if of_rewards.is_empty() => panel(
                "loss",
                page.t("job-loss"),
                &[("loss", "chart-train"), ("valid_loss", "chart-valid")],
            ),
            _ => panel("loss", page.t("figure-loss"), &[("loss", "chart-train")]),
        };
        let unit = |job: &&Job| match job.params.job.task.spec().modality {
            Modality::Text => "chart-tokens-per-second",
            Modality::Image => "chart-images-per-second",
            Modality::Table => "chart-rows-per-second",
        };
        let throughput = jobs
            .iter()
            .map(unit)
            .reduce(|a, b| if a == b { a } else { "figure-speed" })
            .unwrap_or_default();
        let mut metric_panels = Vec::from_iter(single_line(
            "valid_loss",
            "figure-valid-loss",
            is_validated && jobs.len() > 1,
        ));
        if let [job] = jobs {
            let names = job
                .state
                .eval_before
                .iter()
                .flat_map(Metrics::keys)
                .map(|name| (name, set_and_metric(name)));
            let losses = names.filter(|(_, (_, metric))| *metric == "loss");
            let lines = Vec::from_iter(
                losses.filter_map(|(name, (set, _))| Some(json!([format!("valid_{name}"), set?]))),
            );
            let is_shown = !lines.is_empty();
            metric_panels.extend(is_shown.then(|| Panel {
                lines: lines.into(),
                ..panel("sets", page.t("chart-sets"), &[])
            }));
        }
        for (metric, label) in jobs.iter().flat_map(|job| validated_metrics(job, page.lang)) {
            let name = format!("valid_{metric}");
            let is_known = |known: &Panel| known.name == name || known.name == metric;
            if !metric_panels.iter().chain(&of_rewards).any(is_known) {
                metric_panels.push(panel(&name, label, &[(&name, "chart-valid")]));
            }
        }
        let others = [
            single_line(
                "temperature",
                "figure-temperature",
                has_begun && any(|job| job.params.quantization.is_slb()),
            ),
            single_line("lr", "param-learning_rate", has_begun),
            single_line(
                "grad_norm",
                "chart-gradient-norm",
                has_begun && any(|job| !job.params.job.grows_trees()),
            ),
            single_line("throughput", throughput, has_begun),
            single_line("peak_memory_mib", "chart-memory", has_begun),
        ];
        let source = |job: &&Job| {
            let url = format!("{}/jobs/{}/chart", page.root, job.id);
            json!({"url": url, "label": format!("#{}", job.id)})
        };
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
            csv: format!("{}{API}/metrics.csv?jobs={}", page.root, id_list(all)),
            panels: of_rewards
                .into_iter()
                .chain([loss])
                .chain(metric_panels)
                .chain(others.into_iter().flatten())
                .collect(),
        }
    }
}

/// Serves a job's series. The query may give a range of steps (`from`, `to`) and `smoothing`.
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
