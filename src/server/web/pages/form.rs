//! The form for a new job. Whatever happens to a submission, what was typed comes back.

use askama::Template;
use axum::Json;
use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use nibble::catalog::{FEATURED_MODELS, suggested_models};
use nibble::fault::Findings;
use nibble::msg;
use nibble::params::{self, FieldKind, GROUPS, Request, Task, Values, plain};
use serde_json::{Value, json};

use super::control::Control;
use super::schedule::Plot;
use super::{Page, prefill};
use crate::queue::request_hash;
use crate::store::Job;
use crate::uploads::Upload;
use crate::web::{App, Problem, Shared, form_values};

/// A hidden input that differs each time the form is shown, so that a double click queues one job.
const TOKEN: &str = "form_token";
/// A hidden input that tells the values that were filled in from those that the user chose.
const MEMO: &str = "form_prefill";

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
    verdict: Option<String>,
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
        Task::ALL.chunk_by(|a, b| suggested_models(*a) == suggested_models(*b)).map(of_tasks).collect()
    }
}

/// What the form says about the values in it.
#[derive(Default)]
struct Feedback {
    findings: Findings,
    banner: Option<String>,
    verdict: Option<String>,
}

/// What the form holds.
struct Filled {
    typed: Values,
    /// The fields that the user has set, and which therefore stay as they are.
    touched: Vec<&'static str>,
}

/// With the form's token, if it came from the page.
fn submitted(body: &[u8]) -> (Filled, Option<Value>) {
    let mut typed = form_values(body);
    let token = typed.remove(TOKEN);
    // A browser sends nothing for a box that is not ticked.
    for field in
        params::fields().iter().filter(|field| token.is_some() && field.kind == FieldKind::Bool && !field.scripts_only)
    {
        typed.entry(&field.name).or_insert(false.into());
    }
    let touched = typed.remove(MEMO).map(|memo| prefill::follow_choices(&mut typed, &plain(&memo)));
    (Filled { typed, touched: touched.unwrap_or_default() }, token)
}

fn resolved(typed: &Values) -> Values {
    prefill::resolve(typed).values()
}

/// Leaves out the fields that the page had hidden.
fn visible(typed: &Values) -> Values {
    let job = resolved(typed);
    let shown = typed.iter().filter(|(name, _)| params::field(name).is_none_or(|field| field.applies(&job)));
    shown.map(|(name, value)| (name.clone(), value.clone())).collect()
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

fn render(app: &App, page: &Page, Filled { typed, touched }: &Filled, feedback: Feedback) -> Response {
    let Feedback { findings, banner, verdict } = feedback;
    let (usual, job) = (prefill::usual(typed), resolved(&visible(typed)));
    let control = |field| Control::new(field, [typed, &usual, &job], &findings, page.lang);
    let controls_of = |group: &str| -> Vec<Control> {
        let fields = params::fields().iter().filter(|field| field.group == group && !field.scripts_only);
        fields.filter(|field| !ESSENTIALS.contains(&&*field.name)).map(control).collect()
    };
    // What is left of the first group matters least.
    let folded = GROUPS[1..].iter().chain(&GROUPS[..1]).filter(|&&group| !["quantization", "slb"].contains(&group));
    let homeless =
        findings.errors.iter().filter(|fault| params::field(&fault.field).is_none_or(|field| field.scripts_only));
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
        verdict,
        shortcuts: Shortcuts::all(prefill::resolve(typed).job.task),
        uploads: tokio::task::block_in_place(|| app.uploads.list()),
    })
}

fn render_refused(app: &App, page: &Page, filled: &Filled, problem: Problem) -> Response {
    let findings = Findings { errors: problem.faults, warnings: Vec::new() };
    let feedback = Feedback { findings, banner: Some(problem.message.render(page.lang)), verdict: None };
    (problem.status, render(app, page, filled, feedback)).into_response()
}

/// Filled in with the quick start, under any parameters in the query.
pub async fn show(State(app): State<Shared>, page: Page, RawQuery(query): RawQuery) -> Response {
    let given = form_values(query.unwrap_or_default().as_bytes());
    let chosen: Values =
        given.into_iter().filter_map(|(name, value)| Some((params::field(&name)?.name.clone(), value))).collect();
    let mut typed = prefill::usual(&chosen);
    typed.extend(chosen);
    render(&app, &page, &Filled { typed, touched: Vec::new() }, Feedback::default())
}

/// What changes on the open form as its values do.
pub async fn preview(page: Page, body: Bytes) -> Result<Json<Value>, Problem> {
    let (Filled { typed, touched }, _) = submitted(&body);
    let usual = prefill::usual(&typed);
    let as_typed = |values: &Values| values.iter().map(|(name, value)| (name.clone(), plain(value))).collect::<Value>();
    Ok(Json(json!({
        "values": as_typed(&typed), "usual": as_typed(&usual), "memo": prefill::memo(&usual, &touched), "lead": lead(&typed, &page),
        "plot": plot(&typed, &page).render()?,
    })))
}

/// The language switch submits here.
pub async fn show_again(State(app): State<Shared>, page: Page, body: Bytes) -> Response {
    render(&app, &page, &submitted(&body).0, Feedback::default())
}

pub async fn clone_of(State(app): State<Shared>, page: Page, job: Job) -> Response {
    render(&app, &page, &Filled { typed: job.params.values(), touched: Vec::new() }, Feedback::default())
}

pub async fn check(State(app): State<Shared>, page: Page, body: Bytes) -> Response {
    let (filled, _) = submitted(&body);
    match app.queue.check(visible(&filled.typed)).await {
        Ok(checked) => {
            let steps = checked.params.total_steps(checked.train_rows);
            let verdict = msg!("form-verdict", steps = steps, train = checked.train_rows, valid = checked.valid_rows);
            let findings = Findings { errors: Vec::new(), warnings: checked.warnings };
            render(&app, &page, &filled, Feedback { findings, banner: None, verdict: Some(verdict.render(page.lang)) })
        }
        Err(refusal) => render_refused(&app, &page, &filled, refusal.into()),
    }
}

pub async fn submit(State(app): State<Shared>, page: Page, body: Bytes) -> Response {
    let (filled, token) = submitted(&body);
    // With the values in it, going back and changing one makes another job.
    let key = token.map(|token| format!("form {token} {}", request_hash(&filled.typed)));
    match app.queue.submit(visible(&filled.typed), key).await {
        Ok(job) => page.respond(Redirect::to(&format!("/jobs/{}", job.id))),
        Err(refusal) => render_refused(&app, &page, &filled, refusal.into()),
    }
}
