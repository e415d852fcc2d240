//! Serves OpenAI's chat API. Each finished language model is `job-ID`, and the model before its
//! training is `job-ID-base`.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use nibble::msg;
use nibble::params::{Task, Values};
use nibble::protocol::Answer;
use nibble::util::i18n::{Lang, excerpt};
use serde_json::{Value, json};

use super::body::JsonOrForm;
use super::questions::{self, sse_response};
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::store::{Job, Status};
use crate::web::language::Language;
use crate::web::{ApiError, App, Shared, text_of};

/// These options would change the answer and are not implemented. Each is listed with its neutral
/// value, which is accepted.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("n", "1"),
    ("tools", "[]"),
    ("functions", "[]"),
    ("logprobs", "false"),
    ("logit_bias", "{}"),
    ("frequency_penalty", "0"),
    ("presence_penalty", "0"),
    ("response_format", r#"{"type":"text"}"#),
];

/// Renders an error in the shape that OpenAI's clients expect.
pub fn error_body(api_error: &ApiError, lang: Lang) -> Value {
    let kind =
        if api_error.status.is_server_error() { "server_error" } else { "invalid_request_error" };
    let error = api_error.errors.first();
    let code = error.map_or(&api_error.message, |error| &error.message).key.as_str();
    json!({
        "error": {
            "message": api_error.causes(lang).join(" "),
            "type": kind,
            "param": error.map(|error| &error.field),
            "code": code,
        },
    })
}

fn model_object(id: &str, created: i64, owner: Option<&str>) -> Value {
    json!({"id": id, "object": "model", "created": created, "owned_by": owner.unwrap_or("nibble")})
}

/// Returns the job that a model's name refers to, and whether its base model is meant. A bare
/// number is accepted too.
async fn model_named(app: &App, name: &str) -> Result<(Job, bool), ApiError> {
    let number = name.trim_start_matches("job-").trim_start_matches('#');
    let job = match number.trim_end_matches("-base").parse() {
        Ok(id) => app.queue.store.job(id).await?,
        Err(_) => None,
    };
    let job =
        job.filter(|job| job.status == Status::Succeeded && job.params.job.task.writes_text());
    let unknown =
        || ApiError::new(StatusCode::NOT_FOUND, msg!("openai-no-model", name = excerpt(name)));
    Ok((job.ok_or_else(unknown)?, number.ends_with("-base")))
}

pub async fn models(State(app): State<Shared>) -> Result<Json<Value>, ApiError> {
    let tasks = Vec::from_iter(Task::ALL.iter().copied().filter(|task| task.writes_text()));
    let jobs = app.queue.store.succeeded_in(&tasks).await?;
    let cards = jobs.iter().map(|(id, finished_at, owner)| {
        model_object(&format!("job-{id}"), *finished_at, owner.as_deref())
    });
    Ok(Json(json!({"object": "list", "data": Value::from_iter(cards)})))
}

pub async fn model(
    State(app): State<Shared>,
    Path(name): Path<String>,
) -> Result<Json<Value>, ApiError> {
    let (job, _) = model_named(&app, &name).await?;
    Ok(Json(model_object(&name, job.finished_at.unwrap_or_default(), job.owner.as_deref())))
}

fn refuse_unsupported(values: &Values) -> Result<(), ServiceError> {
    let asks = |(name, neutral): &&(&str, &str)| {
        let neutral: Value = serde_json::from_str(neutral).expect("it is JSON");
        let is_neutral = |given: &Value| {
            *given == neutral || (given.is_number() && given.as_f64() == neutral.as_f64())
        };
        values.get(*name).is_some_and(|given| !given.is_null() && !is_neutral(given))
    };
    UNSUPPORTED.iter().find(asks).map_or(Ok(()), |(name, _)| {
        Err(ServiceError::at(name, msg!("openai-unsupported", name = *name)))
    })
}

pub async fn complete(
    State(app): State<Shared>,
    Language(lang): Language,
    principal: Principal,
    JsonOrForm(values): JsonOrForm,
) -> Result<Response, ApiError> {
    let name = text_of(&values, "model");
    let (job, is_for_base) = model_named(&app, &name).await?;
    refuse_unsupported(&values)?;
    let mut conversation =
        app.queue.ask(&principal, &job, questions::chat(&values, is_for_base, 1.0)?).await?;
    let now = jiff::Timestamp::now();
    let device = [("x-nibble-device", conversation.device.clone())];
    let wrap = move |object: &str, choices: Value, usage: &Value| {
        let id = format!("chatcmpl-{:x}", now.as_nanosecond());
        json!({
            "id": id,
            "object": object,
            "created": now.as_second(),
            "model": name,
            "choices": choices,
            "usage": usage,
        })
    };
    if text_of(&values, "stream") != "true" {
        let result = conversation.result().await?;
        let message = json!({"role": "assistant", "content": result["output"]});
        let choice =
            json!([{"index": 0, "message": message, "finish_reason": result["finish_reason"]}]);
        return Ok(
            (device, Json(wrap("chat.completion", choice, &result["usage"]))).into_response()
        );
    }
    // The first answer is awaited before the stream starts, so that a refused request gets its
    // status.
    let first = conversation.next_output().await?;
    let wants_usage =
        values.get("stream_options").is_some_and(|options| options["include_usage"] == true);
    let mut role = Some("assistant");
    let chunks = stream::iter([first]).chain(conversation.into_stream()).flat_map(move |answer| {
        let mut chunk = |mut delta: Value, reason: &Value| {
            role.take().into_iter().for_each(|role| delta["role"] = role.into());
            wrap(
                "chat.completion.chunk",
                json!([{"index": 0, "delta": delta, "finish_reason": reason}]),
                &Value::Null,
            )
        };
        let chunks = match answer {
            Answer::Text(text) if !text.is_empty() => {
                vec![chunk(json!({"content": text}), &Value::Null)]
            }
            Answer::Result(result) => {
                let usage =
                    wants_usage.then(|| wrap("chat.completion.chunk", json!([]), &result["usage"]));
                [chunk(json!({}), &result["finish_reason"])].into_iter().chain(usage).collect()
            }
            Answer::Failed(message) => {
                vec![error_body(&ServiceError::of_trainer(message).into(), lang)]
            }
            _ => Vec::new(),
        };
        stream::iter(chunks)
    });
    Ok((
        device,
        sse_response(
            chunks.map(|chunk| chunk.to_string()).chain(stream::iter(["[DONE]".to_owned()])),
        ),
    )
        .into_response())
}
