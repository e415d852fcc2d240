//! The form for a new job. Whatever happens to a submission, what was typed comes back.

use askama::Template;
use axum::Json;
use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use nibble::catalog::{FEATURED_MODELS, suggested_models};
use nibble::fault::Findings;
use nibble::params::{self, GROUPS, Request, Task, Values, plain};
use nibble::preflight::Checked;
use serde_json::{Value, json};

use super::control::Control;
use super::estimate::Estimate;
use super::filled::Filled;
use super::schedule::Plot;
use super::{Page, prefill};
use crate::queue::{Purpose, Refusal, request_hash};
use crate::store::Job;
use crate::uploads::Upload;
use crate::web::{App, Problem, Shared, form_values};

/// The few choices that a first job needs, in the order shown.
const ESSENTIALS: &[&str] = &["task", "model", "data_path", "name"];

#[derive(Template)]
#[template(path = "form.html")]
struct FormPage<'a> {
    page: &'a Page,
    token: String,
    memo: String,
    lead: String,
    essentials: Vec<Control>,
    quantization: Vec<Control>,
    slb: Vec<Control>,
    plot: Plot,
    groups: Vec<Group>,
    /// Faults that stand at no field.
    banners: Vec<String>,
    estimate: Estimate,
    shortcuts: Vec<Shortcuts>,
    uploads: Vec<Upload>,
}

struct Group {
    title: String,
    controls: Vec<Control>,
}

impl Group {
    fn changes(&self) -> usize {
        self.controls.iter().filter(|control| control.changed).count()
    }

    fn has_notes(&self) -> bool {
        self.controls.iter().any(|control| !control.errors.is_empty() || !control.warnings.is_empty())
    }
}

/// The buttons that fill in a model or the sample, for the tasks that share them.
struct Shortcuts {
    when: Value,
    applies: bool,
    models: &'static [&'static str],
    sample: &'static str,
}

impl Shortcuts {
    fn all(current: Task) -> Vec<Shortcuts> {
        let of_tasks = |tasks: &[Task]| Shortcuts {
            when: json!({"task": tasks}),
            applies: tasks.contains(&current),
            models: suggested_models(tasks[0]),
            sample: prefill::sample_of(tasks[0]),
        };
        Task::TRAINABLE.chunk_by(|a, b| suggested_models(*a) == suggested_models(*b)).map(of_tasks).collect()
    }
}

/// What the form says about the values in it.
#[derive(Default)]
struct Feedback {
    findings: Findings,
    banner: Option<String>,
    estimate: Option<Estimate>,
}

fn lead(typed: &Values, page: &Page) -> String {
    let job = prefill::resolve(typed);
    match job.data.data_path == prefill::sample_of(job.job.task) {
        true if job.job.task.reads_images() => page.t("form-lead-shapes"),
        true => page.t("form-lead-sample"),
        false => page.t("form-lead"),
    }
}

fn plot(typed: &Values, page: &Page) -> Plot {
    let (params, findings) = Request::new(typed.clone()).resolve();
    Plot::new(&params, &findings, page.lang)
}

fn render(app: &App, page: &Page, filled: &Filled, feedback: Feedback) -> Response {
    let (Filled { typed, touched, .. }, Feedback { findings, banner, estimate }) = (filled, feedback);
    let (usual, job) = (prefill::usual(typed), prefill::resolve(&filled.visible()).values());
    let control = |field| Control::new(field, [typed, &usual, &job], &findings, page.lang);
    let controls_of = |group: &str| -> Vec<Control> {
        let fields = params::fields().iter().filter(|field| field.group == group && field.is_on_form());
        fields.filter(|field| !ESSENTIALS.contains(&&*field.name)).map(control).collect()
    };
    // What is left of the first group matters least.
    let folded = GROUPS[1..].iter().chain(&GROUPS[..1]).filter(|&&group| !["quantization", "slb"].contains(&group));
    let homeless =
        findings.errors.iter().filter(|fault| params::field(&fault.field).is_none_or(|field| !field.is_on_form()));
    page.render(&FormPage {
        page,
        token: format!("{:x}", jiff::Timestamp::now().as_nanosecond()),
        memo: prefill::memo(&usual, touched),
        lead: lead(typed, page),
        essentials: ESSENTIALS.iter().filter_map(|name| params::field(name)).map(control).collect(),
        quantization: controls_of("quantization"),
        slb: controls_of("slb"),
        plot: plot(typed, page),
        groups: folded
            .map(|group| Group { title: page.t(&format!("group-{group}")), controls: controls_of(group) })
            .collect(),
        banners: banner.into_iter().chain(homeless.map(|fault| fault.message.render(page.lang))).collect(),
        estimate: estimate.unwrap_or_else(|| Estimate::unknown(page.lang, Vec::new())),
        shortcuts: Shortcuts::all(prefill::resolve(typed).job.task),
        uploads: tokio::task::block_in_place(|| app.uploads.list()),
    })
}

fn render_refused(app: &App, page: &Page, filled: &Filled, problem: Problem) -> Response {
    let findings = Findings { errors: problem.faults, warnings: Vec::new() };
    let feedback = Feedback { findings, banner: Some(problem.message.render(page.lang)), estimate: None };
    (problem.status, render(app, page, filled, feedback)).into_response()
}

/// Filled in with the quick start, under any parameters in the query.
pub async fn show(State(app): State<Shared>, page: Page, RawQuery(query): RawQuery) -> Response {
    let given = form_values(query.unwrap_or_default().as_bytes());
    let chosen: Values =
        given.into_iter().filter_map(|(name, value)| Some((params::field(&name)?.name.clone(), value))).collect();
    let mut typed = prefill::usual(&chosen);
    typed.extend(chosen);
    render(&app, &page, &Filled::with(typed), Feedback::default())
}

/// What changes on the open form as its values do.
pub async fn preview(page: Page, body: Bytes) -> Result<Json<Value>, Problem> {
    let Filled { typed, touched, .. } = Filled::submitted(&body);
    let usual = prefill::usual(&typed);
    let as_typed = |values: &Values| values.iter().map(|(name, value)| (name.clone(), plain(value))).collect::<Value>();
    Ok(Json(json!({
        "values": as_typed(&typed), "usual": as_typed(&usual), "memo": prefill::memo(&usual, &touched), "lead": lead(&typed, &page),
        "plot": plot(&typed, &page).render()?,
    })))
}

/// The language switch submits here.
pub async fn show_again(State(app): State<Shared>, page: Page, body: Bytes) -> Response {
    render(&app, &page, &Filled::submitted(&body), Feedback::default())
}

pub async fn clone_of(State(app): State<Shared>, page: Page, job: Job) -> Response {
    render(&app, &page, &Filled::with(job.params.values()), Feedback::default())
}

/// The form with its estimate, and each warning at its field.
async fn render_checked(app: &App, page: &Page, filled: &Filled, checked: Checked, banner: Option<String>) -> Response {
    let expected = app.queue.expected_time(&checked).await.ok().flatten();
    let estimate = Some(Estimate::of(&checked, expected, page.lang));
    let at_fields = checked.warnings.into_iter().filter(|fault| !Estimate::shows(fault));
    let findings = Findings { errors: Vec::new(), warnings: at_fields.collect() };
    render(app, page, filled, Feedback { findings, banner, estimate })
}

pub async fn check(State(app): State<Shared>, page: Page, body: Bytes) -> Response {
    let filled = Filled::submitted(&body);
    match app.queue.check(filled.visible(), Purpose::Look).await {
        Ok(checked) => render_checked(&app, &page, &filled, checked, None).await,
        Err(refusal) => render_refused(&app, &page, &filled, refusal.into()),
    }
}

/// The estimate alone, as the open form's values change.
pub async fn estimate(State(app): State<Shared>, page: Page, body: Bytes) -> Result<Response, Problem> {
    let estimate = match app.queue.check(Filled::submitted(&body).visible(), Purpose::Look).await {
        Ok(checked) => Estimate::of(&checked, app.queue.expected_time(&checked).await?, page.lang),
        Err(Refusal::Invalid(findings)) => Estimate::unknown(page.lang, findings.errors),
        Err(other) => return Err(other.into()),
    };
    Ok(page.render(&estimate))
}

pub async fn submit(State(app): State<Shared>, page: Page, body: Bytes) -> Response {
    let filled = Filled::submitted(&body);
    // With the values in it, going back and changing one makes another job.
    let key = filled.token.as_ref().map(|token| format!("form {token} {}", request_hash(&filled.typed)));
    match app.queue.submit(filled.visible(), key, !filled.starts_anyway).await {
        Ok(job) => page.respond(Redirect::to(&format!("/jobs/{}", job.id))),
        Err(Refusal::TooLarge(checked)) => {
            let form = render_checked(&app, &page, &filled, *checked, Some(page.t("job-too-large"))).await;
            (StatusCode::CONFLICT, form).into_response()
        }
        Err(refusal) => render_refused(&app, &page, &filled, refusal.into()),
    }
}
