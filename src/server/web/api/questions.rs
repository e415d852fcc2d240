//! Parses and answers inference requests to a finished job, for the playground, `/predict` and
//! OpenAI's clients.

use axum::Json;
use axum::extract::State;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use nibble::data::{Chat, Example};
use nibble::msg;
use nibble::params::{Modality, Values};
use nibble::protocol::{Answer, GenerationSettings, Question};
use nibble::util::error::{AtField, Diagnostics, FieldError};
use serde_json::{Value, json};

use super::body::JsonOrForm;
use super::listing::{number_in, positive_integer};
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::queue::Conversation;
use crate::store::Job;
use crate::web::{ApiError, Shared, text_of};

/// This limit leaves room for a photograph in base64.
pub const BODY_LIMIT: usize = 32 << 20;
/// No model's context holds more text, and tokenizing it would hold up the others.
const MAX_TEXT_BYTES: usize = 1 << 20;
const DEFAULT_MAX_TOKENS: u32 = 1024;
/// Each image is decoded before the question's length is known.
const MAX_IMAGES: usize = 64;
const MAX_STOPS: usize = 16;

/// Returns an image's base64 text, which may be wrapped in a data URL.
fn base64_in(image: &Value) -> Option<String> {
    image.as_str().and_then(|image| image.rsplit(',').next()).map(str::to_owned)
}

/// Takes the images out of messages in OpenAI's shape, and leaves a bare part in the place of each.
/// Nothing is fetched, so each must be a data URL.
fn take_images(messages: &mut [Value]) -> Result<Vec<String>, FieldError> {
    let contents =
        messages.iter_mut().filter_map(|message| message.get_mut("content")?.as_array_mut());
    let parts = contents.flatten().filter(|part| part["type"] == "image_url");
    let parts = parts.map(|part| std::mem::replace(part, json!({"type": "image_url"})));
    let image = |part: Value| {
        let url = part["image_url"].get("url").unwrap_or(&part["image_url"]);
        base64_in(url).filter(|_| url.as_str().is_some_and(|url| url.starts_with("data:")))
    };
    parts
        .map(image)
        .collect::<Option<_>>()
        .ok_or_else(|| msg!("question-image-address"))
        .at("messages")
}

/// Returns a request's chat messages, and the images that they are about.
fn messages(values: &Values) -> Result<(Vec<Value>, Vec<String>), FieldError> {
    let given = values.get("image").and_then(base64_in);
    let mut messages = match (values.get("messages"), text_of(values, "text")) {
        (Some(Value::Array(messages)), _) if !messages.is_empty() => messages.clone(),
        (None, text) if !text.is_empty() || given.is_some() => {
            vec![json!({"role": "user", "content": text})]
        }
        _ => return Err(msg!("question-needs-text")).at("messages"),
    };
    let images = [take_images(&mut messages)?, given.into_iter().collect()].concat();
    if images.len() > MAX_IMAGES {
        return Err(msg!("question-too-many-images", limit = MAX_IMAGES)).at("messages");
    }
    if json!(messages).to_string().len() > MAX_TEXT_BYTES {
        return Err(msg!("value-too-long", limit = MAX_TEXT_BYTES)).at("messages");
    }
    let read = if images.is_empty() { Chat::of_messages } else { Chat::of_messages_with_images };
    read(&messages).map(|_| (messages, images)).at("messages")
}

fn stops(values: &Values) -> Result<Vec<String>, FieldError> {
    let given = values.get("stop").filter(|stop| !stop.is_null());
    let each = given
        .map_or(&[][..], |stop| stop.as_array().map_or(std::slice::from_ref(stop), Vec::as_slice));
    let texts: Option<Vec<_>> = each
        .iter()
        .map(|stop| stop.as_str().filter(|text| !text.is_empty()).map(Into::into))
        .collect();
    texts
        .filter(|texts| texts.len() <= MAX_STOPS)
        .ok_or_else(|| msg!("question-bad-stop", limit = MAX_STOPS))
        .at("stop")
}

pub fn chat(
    values: &Values,
    is_for_base: bool,
    default_temperature: f64,
) -> Result<Question, ApiError> {
    let mut diagnostics = Diagnostics::default();
    let limits = ["max_completion_tokens", "max_tokens"]
        .map(|name| diagnostics.keep(positive_integer(values, name, u32::MAX)));
    let seed =
        diagnostics.keep(number_in(values, "seed", i64::MIN as f64..=u64::MAX as f64)).flatten();
    let writing = GenerationSettings {
        max_tokens: limits.into_iter().flatten().flatten().next().unwrap_or(DEFAULT_MAX_TOKENS),
        temperature: diagnostics
            .keep(number_in(values, "temperature", 0.0..=2.0))
            .flatten()
            .unwrap_or(default_temperature),
        top_p: diagnostics.keep(number_in(values, "top_p", 0.0..=1.0)).flatten().unwrap_or(1.0),
        seed: seed.map_or_else(|| getrandom::u64().unwrap_or_default(), f64::to_bits),
        stop: diagnostics.keep(stops(values)).unwrap_or_default(),
    };
    let messages = diagnostics.keep(messages(values)).filter(|_| diagnostics.errors.is_empty());
    let (messages, images) = messages.ok_or_else(|| ApiError::invalid(diagnostics.errors))?;
    Ok(Question::Chat { messages, images, is_for_base, writing })
}

/// Reads the input that the job's task takes. Decoding is greedy unless a temperature is given.
pub fn read(job: &Job, values: &Values) -> Result<Question, ApiError> {
    let task = job.params.job.task;
    let inputs = || {
        if json!(values).to_string().len() > MAX_TEXT_BYTES {
            return Err(msg!("value-too-long", limit = MAX_TEXT_BYTES)).at(task.spec().inputs[0]);
        }
        Ok(Question::Inputs(values.clone()))
    };
    match task.spec().modality {
        Modality::Text if task.writes_text() => {
            chat(values, text_of(values, "base") == "true", 0.0)
        }
        Modality::Text => {
            let question = inputs().map_err(ApiError::at)?;
            Example::of_inputs(task, values).at(task.spec().inputs[0]).map_err(ApiError::at)?;
            Ok(question)
        }
        Modality::Table => inputs().map_err(ApiError::at),
        Modality::Image => match values.get("image").and_then(base64_in) {
            Some(base64) => Ok(Question::Image { base64 }),
            None => Err(ServiceError::at("image", msg!("question-needs-image")).into()),
        },
    }
}

impl Conversation {
    /// Waits for the next piece of text or the result, and skips progress and warnings.
    pub async fn next_output(&mut self) -> Result<Answer, ServiceError> {
        loop {
            match self.answers.recv().await {
                Some(answer @ (Answer::Text(_) | Answer::Result(_))) => return Ok(answer),
                Some(Answer::Failed(message)) => return Err(ServiceError::of_trainer(message)),
                Some(_) => {}
                None => return Err(ServiceError::Unavailable(msg!("playground-closed"))),
            }
        }
    }

    pub async fn result(&mut self) -> Result<Value, ServiceError> {
        loop {
            if let Answer::Result(result) = self.next_output().await? {
                return Ok(result);
            }
        }
    }

    pub fn into_stream(self) -> impl Stream<Item = Answer> {
        stream::unfold(self, async |mut rest| Some((rest.answers.recv().await?, rest)))
    }
}

/// Sends each text as one server-sent event.
pub fn sse_response(data: impl Stream<Item = String> + Send + 'static) -> Response {
    let events = data.map(|text| Ok::<_, std::convert::Infallible>(Event::default().data(text)));
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default()))
        .into_response()
}

pub async fn predict(
    State(app): State<Shared>,
    principal: Principal,
    job: Job,
    JsonOrForm(values): JsonOrForm,
) -> Result<Json<Value>, ApiError> {
    let mut conversation = app.queue.ask(&principal, &job, read(&job, &values)?).await?;
    let mut result = conversation.result().await?;
    result["device"] = conversation.device.into();
    Ok(Json(result))
}
