//! Serves the preview of data, with the settings that decide how it is read. The page carries a job
//! form's values there and back.

use askama::Template;
use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::params::{self, Field, Params, Request, Task, Values, plain};
use nibble::plan::preflight::CancelCheck;
use nibble::plan::preview::{Depth, Previews, likeliest_task, shows_tokens};
use nibble::util::error::FieldError;
use nibble::util::i18n::Lang;
use serde::{Deserialize, Serialize};

use super::column_choices::{Select, field, selects};
use super::control::inputs_of;
use super::form_state::{FormState, PREFILL_FIELD};
use super::preview_results::PreviewResults;
use super::{PageContext, prefill};
use crate::accounts::Principal;
use crate::checker::Operation;
use crate::error::ServiceError;
use crate::queue::Purpose;
use crate::web::{ApiError, App, Shared, form_values};

/// The groups whose parameters can change how data is read.
const READING_GROUPS: &[&str] = &["job", "data", "tuning", "tokenizer"];

#[derive(Template)]
#[template(path = "preview.html")]
struct PreviewPage<'a> {
    page: &'a PageContext,
    /// Whether the user came from the job form, and will go back there.
    is_from_form: bool,
    task: Task,
    title: String,
    inputs: Vec<(&'static Field, Vec<String>)>,
    selects: Vec<Select>,
    hidden: Vec<(String, String)>,
    errors: Vec<String>,
    /// This is the HTML of [`PreviewResults`], or empty if there are errors.
    results: String,
}

/// Guesses the task that a job's data is meant for.
#[derive(Serialize, Deserialize)]
pub struct GuessTask(Params);

impl Operation for GuessTask {
    type Output = Task;

    fn run(self, _: CancelCheck) -> Task {
        likeliest_task(&self.0)
    }
}

/// Renders the parts of the page that depend on the data.
#[derive(Serialize, Deserialize)]
pub struct RenderPreview {
    request: Request,
    typed: Values,
    task: Task,
    lang: Lang,
}

#[derive(Serialize, Deserialize)]
pub struct RenderedPreview {
    selects: Vec<Select>,
    results: Result<String, Vec<FieldError>>,
}

impl Operation for RenderPreview {
    type Output = RenderedPreview;

    fn run(self, check_cancelled: CancelCheck) -> RenderedPreview {
        let RenderPreview { request, typed, task, lang } = self;
        let (columns, preview) = read(request, check_cancelled);
        let mapping = preview.as_ref().ok().map(|preview| &preview.sources[0].mapping);
        RenderedPreview {
            selects: selects(&typed, task, &columns, mapping, lang),
            results: preview.map(|preview| PreviewResults::of_all(preview, task, lang)),
        }
    }
}

/// Separates a checker's failure, which the page shows like any other error in the data.
fn shown_on_page<T>(
    outcome: Result<T, ServiceError>,
) -> Result<Result<T, Vec<FieldError>>, ServiceError> {
    match outcome {
        Err(ServiceError::Invalid(diagnostics)) => Ok(Err(diagnostics.errors)),
        other => other.map(Ok),
    }
}

/// Returns the data's columns and its preview. If the model's tokenizer fails, the data is still
/// shown, without tokens.
fn read(
    request: Request,
    check_cancelled: CancelCheck,
) -> (Vec<String>, Result<Previews, Vec<FieldError>>) {
    let (params, mut diagnostics) = request.resolve();
    diagnostics.errors.retain(|error| error.field != "model");
    let attempt = |params: &Params| Previews::new(params, Depth::Quick, check_cancelled);
    let is_of_model =
        |error: &FieldError| !error.field.ends_with("_path") && !error.field.contains("column");
    let preview = diagnostics.errors.is_empty().then(|| match attempt(&params) {
        Err(error) if is_of_model(&error) && !params.job.model.is_empty() => {
            let mut bare = params.clone();
            bare.job.model.clear();
            attempt(&bare).map(|mut preview| {
                preview.sources[0]
                    .warnings
                    .insert(0, msg!("preview-no-tokens", reason = error.message));
                preview
            })
        }
        outcome => outcome,
    });
    let preview =
        preview.map_or(Err(diagnostics.errors), |outcome| outcome.map_err(|error| vec![error]));
    // Several sources have no columns in common, so each takes its own as options.
    let is_single = params.data.data_path.0.len() < 2;
    (if is_single { nibble::plan::preview::columns(&params) } else { Vec::new() }, preview)
}

async fn render(
    app: &App,
    page: &PageContext,
    user: &Principal,
    mut typed: Values,
    memo: Option<String>,
) -> Result<Response, ApiError> {
    let bears_on_data =
        |name: &String| name == "trainer" || READING_GROUPS.contains(&field(name).group);
    let mut guess = Ok(());
    if typed.get("task").is_none_or(|task| task == "") {
        let guessed = app.queue.read(user, Purpose::Preview, GuessTask(prefill::resolve(&typed)));
        guess = shown_on_page(guessed.await)?.map(|task| {
            typed.insert("task".to_owned(), task.to_string().into());
        });
    }
    let Params { job, data, .. } = prefill::resolve(&typed);
    let (task, data_path) = (job.task, data.data_path);
    let takes_tokenizer = shows_tokens(task);
    if takes_tokenizer {
        typed.entry("model").or_insert(task.spec().suggested_models[0].into());
    } else if memo.is_none() {
        typed.remove("model");
    }
    let request = app
        .queue
        .request(typed.clone().into_iter().filter(|(name, _)| bears_on_data(name)).collect());
    let operation = RenderPreview { request, typed: typed.clone(), task, lang: page.lang };
    let rendered = match guess {
        Ok(()) => shown_on_page(app.queue.read(user, Purpose::Preview, operation).await)?,
        Err(errors) => Err(errors),
    };
    let RenderedPreview { selects, results } = rendered.unwrap_or_else(|errors| RenderedPreview {
        selects: selects(&typed, task, &[], None, page.lang),
        results: Err(errors),
    });

    let names = if takes_tokenizer {
        &["data_path", "valid_path", "model", "max_length"][..]
    } else {
        &["data_path", "valid_path"]
    };
    let inputs = Vec::from_iter(names.iter().map(|&name| {
        (field(name), inputs_of(field(name), &typed.remove(name).unwrap_or_default()))
    }));
    typed.retain(|name, _| selects.iter().all(|select| select.field.name != *name));
    let errors = results.as_ref().err().cloned().unwrap_or_default();
    let status =
        if errors.is_empty() { StatusCode::OK } else { ApiError::invalid(errors.clone()).status };
    let body = page.render(&PreviewPage {
        page,
        is_from_form: memo.is_some(),
        task,
        title: data_path.names(),
        inputs,
        selects,
        hidden: typed
            .iter()
            .map(|(name, value)| (name.clone(), plain(value)))
            .chain(memo.map(|memo| (PREFILL_FIELD.to_owned(), memo)))
            .collect(),
        errors: errors.iter().map(|error| page.say(&error.message)).collect(),
        results: results.unwrap_or_default(),
    });
    Ok((status, body).into_response())
}

fn declared(values: Values) -> Values {
    values
        .into_iter()
        .filter_map(|(name, value)| Some((params::form_field(&name)?.name.clone(), value)))
        .collect()
}

pub async fn show(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    RawQuery(query): RawQuery,
) -> Result<Response, ApiError> {
    let typed = declared(form_values(query.unwrap_or_default().as_bytes()));
    if typed.is_empty() {
        Ok(page.respond(Redirect::to("/datasets")))
    } else {
        render(&app, &page, &principal, typed, None).await
    }
}

pub async fn show_for_form(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    body: Bytes,
) -> Result<Response, ApiError> {
    let FormState { typed, touched, .. } = FormState::submitted(&body);
    let memo = prefill::memo(&prefill::usual(&typed), &touched);
    render(&app, &page, &principal, declared(typed), Some(memo)).await
}

impl PreviewPage<'_> {
    fn lead(&self) -> String {
        field("task").wording(self.page.lang, &format!("choice-{}", self.task)).unwrap_or_default()
    }
}
