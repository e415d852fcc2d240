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
use nibble::plan::preview::{Depth, Preview, Survey, likeliest_task, shows_tokens};
use nibble::util::error::FieldError;
use nibble::util::i18n::Message;

use super::column_choices::{Select, field, selects};
use super::example::{ExampleView, place};
use super::form_state::{FormState, PREFILL_FIELD};
use super::histogram::Histogram;
use super::{PageContext, prefill};
use crate::queue::Purpose;
use crate::web::{ApiError, App, Shared, form_values};
use crate::wording::count;

const CLASSES_SHOWN: usize = 100;
const SKIPS_SHOWN: usize = 100;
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
    inputs: Vec<(&'static Field, String)>,
    selects: Vec<Select>,
    hidden: Vec<(String, String)>,
    errors: Vec<String>,
    preview: Option<Preview>,
}

struct Reading {
    params: Params,
    columns: Vec<String>,
    preview: Result<Preview, Vec<FieldError>>,
}

/// Builds the preview. If the model's tokenizer fails, the data is still shown, without tokens.
fn read(request: Request, check_cancelled: CancelCheck) -> Reading {
    let (params, mut diagnostics) = request.resolve();
    diagnostics.errors.retain(|error| error.field != "model");
    let attempt = |params: &Params| Preview::new(params, Depth::Quick, check_cancelled);
    let is_of_model =
        |error: &FieldError| !error.field.ends_with("_path") && !error.field.contains("column");
    let preview = diagnostics.errors.is_empty().then(|| match attempt(&params) {
        Err(error) if is_of_model(&error) && !params.job.model.is_empty() => {
            let mut bare = params.clone();
            bare.job.model.clear();
            attempt(&bare).map(|mut preview| {
                preview.warnings.insert(0, msg!("preview-no-tokens", reason = error.message));
                preview
            })
        }
        outcome => outcome,
    });
    let preview =
        preview.map_or(Err(diagnostics.errors), |outcome| outcome.map_err(|error| vec![error]));
    Reading { columns: nibble::plan::preview::columns(&params), params, preview }
}

async fn render(
    app: &App,
    page: &PageContext,
    mut typed: Values,
    memo: Option<String>,
) -> Result<Response, ApiError> {
    let bears_on_data =
        |name: &String| name == "trainer" || READING_GROUPS.contains(&field(name).group);
    if typed.get("task").is_none_or(|task| task == "") {
        let params = prefill::resolve(&typed);
        let task = app.queue.read(Purpose::Preview, move |_| likeliest_task(&params)).await?;
        typed.insert("task".to_owned(), task.to_string().into());
    }
    let task = prefill::resolve(&typed).job.task;
    let takes_tokenizer = shows_tokens(task);
    if takes_tokenizer {
        typed.entry("model").or_insert(task.spec().suggested_models[0].into());
    } else if memo.is_none() {
        typed.remove("model");
    }
    let request = app
        .queue
        .request(typed.clone().into_iter().filter(|(name, _)| bears_on_data(name)).collect());
    let reading = app
        .queue
        .read(Purpose::Preview, move |check_cancelled| read(request, check_cancelled))
        .await?;

    let selects = selects(
        &typed,
        task,
        &reading.columns,
        reading.preview.as_ref().ok().map(|preview| &preview.mapping),
        page.lang,
    );
    let names = if takes_tokenizer {
        &["data_path", "valid_path", "model", "max_length"][..]
    } else {
        &["data_path", "valid_path"]
    };
    let inputs =
        Vec::from_iter(names.iter().map(|&name| {
            (field(name), typed.remove(name).as_ref().map(plain).unwrap_or_default())
        }));
    typed.retain(|name, _| selects.iter().all(|select| select.field.name != *name));
    let data_path = reading.params.data.data_path;
    let (preview, errors) =
        reading.preview.map_or_else(|errors| (None, errors), |preview| (Some(preview), Vec::new()));
    let status =
        if errors.is_empty() { StatusCode::OK } else { ApiError::invalid(errors.clone()).status };
    let body = page.render(&PreviewPage {
        page,
        is_from_form: memo.is_some(),
        task,
        title: data_path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned(),
        inputs,
        selects,
        hidden: typed
            .iter()
            .map(|(name, value)| (name.clone(), plain(value)))
            .chain(memo.map(|memo| (PREFILL_FIELD.to_owned(), memo)))
            .collect(),
        errors: errors.iter().map(|error| page.say(&error.message)).collect(),
        preview,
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
    RawQuery(query): RawQuery,
) -> Result<Response, ApiError> {
    let typed = declared(form_values(query.unwrap_or_default().as_bytes()));
    if typed.is_empty() {
        Ok(page.respond(Redirect::to("/datasets")))
    } else {
        render(&app, &page, typed, None).await
    }
}

pub async fn show_for_form(
    State(app): State<Shared>,
    page: PageContext,
    body: Bytes,
) -> Result<Response, ApiError> {
    let FormState { typed, touched, .. } = FormState::submitted(&body);
    let memo = prefill::memo(&prefill::usual(&typed), &touched);
    render(&app, &page, declared(typed), Some(memo)).await
}

impl PreviewPage<'_> {
    fn lead(&self) -> String {
        field("task").wording(self.page.lang, &format!("choice-{}", self.task)).unwrap_or_default()
    }

    fn figures(&self, preview: &Preview) -> Vec<(String, String)> {
        let skipped = preview.train.skipped_rows
            + preview.valid.as_ref().map_or(0, |valid| valid.skipped_rows);
        let figures = [
            ("preview-rows", Some(preview.train.rows)),
            ("preview-valid-rows", preview.valid.as_ref().map(|valid| valid.rows)),
            ("preview-skipped", Some(skipped)),
            ("preview-shared", preview.valid.as_ref().map(|_| preview.shared.count)),
            ("preview-classes", Some(preview.classes.len()).filter(|&classes| classes > 0)),
        ];
        let counts =
            figures.into_iter().filter_map(|(key, value)| Some((key, count(value? as u64))));
        let splits = [&preview.train].into_iter().chain(&preview.valid);
        let mut encodings = Vec::from_iter(splits.filter_map(|split| split.encoding));
        encodings.dedup();
        let encoding = (!encodings.is_empty()).then(|| ("data-encoding", encodings.join(" / ")));
        counts.chain(encoding).map(|(key, value)| (self.page.t(key), value)).collect()
    }

    fn histogram(&self, preview: &Preview) -> Option<Histogram> {
        preview
            .tokens
            .as_ref()
            .map(|tokens| Histogram::new(tokens, preview.train.rows, self.page.lang))
    }

    /// Returns the classes to show, the commonest first.
    fn classes<'a>(&self, preview: &'a Preview) -> Vec<(&'a String, [usize; 2])> {
        let mut classes =
            Vec::from_iter(preview.classes.iter().map(|(class, counts)| (class, *counts)));
        classes.sort_by_key(|(_, [train, _])| std::cmp::Reverse(*train));
        classes.truncate(CLASSES_SHOWN);
        classes
    }

    fn skips(&self, preview: &Preview) -> Vec<(String, String)> {
        let of_split = |split: &Survey| {
            let worded = |(at, reason): &(_, Message)| {
                (format!("{} · {}", split.name, place(at, self.page.lang)), self.page.say(reason))
            };
            Vec::from_iter(split.skipped.iter().take(SKIPS_SHOWN).map(worded))
        };
        [&preview.train].into_iter().chain(&preview.valid).flat_map(of_split).collect()
    }

    fn shared(&self, preview: &Preview) -> Vec<[String; 2]> {
        preview
            .shared
            .places
            .iter()
            .map(|pair| pair.each_ref().map(|at| place(at, self.page.lang)))
            .collect()
    }

    fn examples(&self, preview: &Preview) -> Vec<ExampleView> {
        let labels = Vec::from_iter(preview.classes.keys().cloned());
        preview
            .train
            .examples
            .iter()
            .map(|shown| ExampleView::new(shown, &labels, self.page.lang))
            .collect()
    }
}
