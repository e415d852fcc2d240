//! Handles the routes that evaluate a job's models and return the results.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use nibble::msg;
use nibble::params::{self, Evaluation, Field, Values, plain};
use nibble::protocol::{ComparedReply, EvalRequest, Metrics};
use nibble::util::error::{AtField, FieldError};
use nibble::util::i18n::Lang;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::body::JsonOrForm;
use super::listing::{checkpoint, flag, positive_integer};
use super::work::{WorkBody, unknown_fields, wait_for_end};
use crate::error::ServiceError;
use crate::queue::EvaluationEntry;
use crate::store::Job;
use crate::web::language::Language;
use crate::web::{API, ApiError, App, Shared, text_of};

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Evaluation")]
pub struct EvaluationBody {
    id: u32,
    #[serde(flatten)]
    work: WorkBody,
    request: Option<EvalRequest>,
    /// The model had the weights of this step.
    step: Option<u64>,
    metrics: Option<Value>,
    /// With `with_base`, these are the metrics of the model as it was before this job.
    base: Option<Metrics>,
    /// The lowest scores come first. A list of evaluations leaves these out.
    replies: Vec<ComparedReply>,
    warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct EvaluationList {
    evaluations: Vec<EvaluationBody>,
}

impl EvaluationBody {
    fn of(id: u32, (state, stored): EvaluationEntry, lang: Lang) -> EvaluationBody {
        let warnings =
            stored.iter().flat_map(|own| &own.warnings).map(|own| own.render(lang)).collect();
        let step = stored.as_ref().map(|own| own.step);
        let (request, result) = stored.map(|own| (own.request, own.result)).unzip();
        let result = result.unwrap_or_default();
        EvaluationBody {
            id,
            work: WorkBody::of(state, lang),
            request,
            step,
            metrics: Some(result.metrics).filter(|own| !own.is_null()),
            base: result.base,
            replies: result.replies,
            warnings,
        }
    }
}

pub fn request(values: &Values) -> Result<EvalRequest, ApiError> {
    let known = [
        "data_path",
        "split",
        "metrics",
        "eval_metrics",
        "answer_pattern",
        "max_new_tokens",
        "max_rows",
        "with_base",
        "checkpoint",
    ];
    let mut diagnostics = unknown_fields(values, &known);
    let given = |name| Some(text_of(values, name)).filter(|text| !text.trim().is_empty());
    let mut read = |parameter: &str, name: &str| {
        let field = params::field(parameter).expect("a declared parameter");
        let read: Result<_, FieldError> =
            values.get(name).map(|own| field.read(own)).transpose().at(name);
        diagnostics.keep(read).flatten().filter(|own| !own.is_null())
    };
    let data_path = read("data_path", "data_path")
        .iter()
        .flat_map(Field::items)
        .map(|own| plain(&own))
        .collect();
    let metrics = read("eval_metrics", "metrics")
        .or(read("eval_metrics", "eval_metrics"))
        .map(|own| plain(&own));
    let wants_none = metrics.as_deref() == Some(EvalRequest::NO_METRICS);
    let settings = Evaluation {
        eval_metrics: metrics.filter(|_| !wants_none),
        answer_pattern: given("answer_pattern"),
        ..Evaluation::default()
    };
    settings.check(false, &mut diagnostics);
    let request = EvalRequest {
        data_path,
        split: given("split"),
        metrics: settings
            .reply_metrics()
            .iter()
            .map(ToString::to_string)
            .chain(wants_none.then(|| EvalRequest::NO_METRICS.to_owned()))
            .collect(),
        // An empty pattern switches off that of the run.
        answer_pattern: settings
            .answer_pattern
            .or(values.get("answer_pattern").and_then(Value::as_str).map(|_| String::new())),
        max_new_tokens: diagnostics
            .keep(positive_integer(values, "max_new_tokens", 32_768))
            .flatten(),
        max_rows: diagnostics.keep(positive_integer(values, "max_rows", u32::MAX)).flatten(),
        with_base: diagnostics.keep(flag(values, "with_base")).flatten().unwrap_or(false),
    };
    if diagnostics.errors.is_empty() {
        Ok(request)
    } else {
        Err(ApiError::invalid(diagnostics.errors))
    }
}

fn body(
    app: &App,
    job: &Job,
    number: Option<u32>,
    lang: Lang,
) -> Result<Json<EvaluationBody>, ApiError> {
    let found = number.and_then(|number| {
        Some(EvaluationBody::of(number, app.queue.evaluation(job.id, number)?, lang))
    });
    Ok(Json(found.ok_or_else(|| ServiceError::NotFound(msg!("evaluation-not-found")))?))
}

pub async fn create(
    State(app): State<Shared>,
    Language(lang): Language,
    job: Job,
    JsonOrForm(values): JsonOrForm,
) -> Result<impl IntoResponse, ApiError> {
    let in_background = flag(&values, "background").map_err(ApiError::at)? == Some(true);
    let (number, state) =
        app.queue.begin_evaluation(&job, request(&values)?, checkpoint(&values)?)?;
    if !in_background {
        wait_for_end(state).await?;
    }
    Ok((
        if in_background { StatusCode::ACCEPTED } else { StatusCode::CREATED },
        [(header::LOCATION, format!("{API}/jobs/{}/evaluations/{number}", job.id))],
        body(&app, &job, Some(number), lang)?,
    ))
}

pub async fn list(
    State(app): State<Shared>,
    Language(lang): Language,
    job: Job,
) -> Json<EvaluationList> {
    let brief = |(number, entry)| EvaluationBody {
        replies: Vec::new(),
        ..EvaluationBody::of(number, entry, lang)
    };
    Json(EvaluationList {
        evaluations: app.queue.evaluations(job.id).into_iter().map(brief).collect(),
    })
}

pub async fn show(
    State(app): State<Shared>,
    Language(lang): Language,
    job: Job,
    Path((_, name)): Path<(String, String)>,
) -> Result<Json<EvaluationBody>, ApiError> {
    body(&app, &job, name.parse().ok(), lang)
}

pub async fn delete(
    State(app): State<Shared>,
    job: Job,
    Path((_, name)): Path<(String, String)>,
) -> Result<StatusCode, ApiError> {
    app.queue.delete_evaluation(job.id, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
