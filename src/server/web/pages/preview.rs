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

use super::PageContext;
use super::column_choices::{Select, field, selects};
use super::form::{FormState, inputs_of, prefill};
use super::preview_results::PreviewResults;
use crate::accounts::Principal;
use crate::checker::Operation;
use crate::error::ServiceError;
use crate::queue::Purpose;
use crate::web::{ApiError, App, Shared, form_values, text_of};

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
    /// Each field has the user's values, and the placeholder that an empty input shows.
    inputs: Vec<(&'static Field, Vec<String>, String)>,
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

/// `form` is the job form, if the user came from there.
async fn render(
    app: &App,
    page: &PageContext,
    user: &Principal,
    mut typed: Values,
    form: Option<&FormState>,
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
    let takes_tokenizer = shows_tokens(prefill::resolve(&typed).job.task);
    if !takes_tokenizer && form.is_none() {
        typed.remove("model");
    }
    let mut values = form.map_or_else(|| typed.clone(), FormState::values);
    values.insert("task".to_owned(), typed.get("task").cloned().unwrap_or_default());
    if takes_tokenizer {
        let model = prefill::usual_model(&prefill::resolve(&values).job);
        if text_of(&values, "model").trim().is_empty() {
            values.insert("model".to_owned(), model.into());
        }
    }
    let resolved = prefill::resolve(&values);
    let task = resolved.job.task;
    values.retain(|name, _| params::field(name).is_some() && bears_on_data(name));
    let request = app.queue.request(values);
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
    let in_effect = resolved.values();
    let inputs = Vec::from_iter(names.iter().map(|&name| {
        let field = field(name);
        let placeholder =
            Some(field.words(&in_effect[name], page.lang)).filter(|words| !words.is_empty());
        let placeholder = placeholder.or_else(|| field.wording_for(task, page.lang, "absent"));
        (
            field,
            inputs_of(field, &typed.remove(name).unwrap_or_default()),
            placeholder.unwrap_or_default(),
        )
    }));
    typed.retain(|name, _| selects.iter().all(|select| select.field.name != *name));
    let errors = results.as_ref().err().cloned().unwrap_or_default();
    let status =
        if errors.is_empty() { StatusCode::OK } else { ApiError::invalid(errors.clone()).status };
    let body = page.render(&PreviewPage {
        page,
        is_from_form: form.is_some(),
        task,
        title: resolved.data.data_path.names(),
        inputs,
        selects,
        hidden: typed
            .iter()
            .map(|(name, value)| (name.clone(), plain(value)))
            .chain(form.into_iter().flat_map(FormState::carried))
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
    let form = FormState::submitted(&body);
    render(&app, &page, &principal, declared(form.own.clone()), Some(&form)).await
}

impl PreviewPage<'_> {
    fn lead(&self) -> String {
        field("task").wording(self.page.lang, &format!("choice-{}", self.task)).unwrap_or_default()
    }
}
