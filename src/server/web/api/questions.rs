//! Parses and answers inference requests to a finished job, for the playground, `/predict` and
//! OpenAI's clients.

use axum::Json;
use axum::extract::{RawQuery, State};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use nibble::data::{Chat, Example};
use nibble::msg;
use nibble::params::{Modality, Values};
use nibble::protocol::{Answer, GenerationSettings, Penalties, Question};
use nibble::util::error::{AtField, Diagnostics, FieldError};
use serde_json::{Value, json};

use super::body::JsonOrForm;
use super::listing::{checkpoint, number_in, positive_integer};
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::queue::Conversation;
use crate::store::Job;
use crate::web::language::Language;
use crate::web::{ApiError, App, Shared, form_values, text_of};

/// This limit leaves room for a photograph in base64.
pub const BODY_LIMIT: usize = 32 << 20;
/// No model's context holds more text, and tokenizing it would hold up the others.
pub const MAX_TEXT_BYTES: usize = 1 << 20;
pub const DEFAULT_MAX_TOKENS: u32 = 1024;
/// Each image is decoded before the question's length is known.
const MAX_IMAGES: usize = 64;
const MAX_STOPS: usize = 16;
pub const SAMPLING_OPTIONS: &str = "max_tokens max_completion_tokens temperature top_p top_k seed stop \
    frequency_penalty presence_penalty repetition_penalty logit_bias";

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
pub fn messages(values: &Values) -> Result<(Vec<Value>, Vec<String>), FieldError> {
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

fn logit_bias(values: &Values) -> Result<Vec<(u32, f32)>, FieldError> {
    let entry = |(id, bias): (&String, &Value)| {
        Some((id.parse().ok()?, bias.as_f64().filter(|bias| bias.abs() <= 100.0)? as f32))
    };
    let Some(given) = values.get("logit_bias").filter(|given| !given.is_null()) else {
        return Ok(Vec::new());
    };
    let entries = given.as_object().and_then(|all| all.iter().map(entry).collect());
    entries.ok_or_else(|| msg!("question-bad-bias")).at("logit_bias")
}

/// Reads the [`SAMPLING_OPTIONS`]. Those that are not given keep their value in `usual`.
pub fn sampling(
    values: &Values,
    usual: GenerationSettings,
    least_tokens: u32,
    diagnostics: &mut Diagnostics,
) -> GenerationSettings {
    let stop = diagnostics.keep(stops(values)).unwrap_or_default();
    let bias = diagnostics.keep(logit_bias(values)).unwrap_or_default();
    let mut limit = |name| match text_of(values, name).parse() {
        Ok(tokens) if tokens == least_tokens => Some(tokens),
        _ => diagnostics.keep(positive_integer(values, name, u32::MAX)).flatten(),
    };
    let max_tokens =
        limit("max_completion_tokens").or(limit("max_tokens")).unwrap_or(usual.max_tokens);
    let mut number = |name, range| diagnostics.keep(number_in(values, name, range)).flatten();
    GenerationSettings {
        max_tokens,
        temperature: number("temperature", 0.0..=2.0).unwrap_or(usual.temperature),
        top_p: number("top_p", 0.0..=1.0).unwrap_or(usual.top_p),
        // Other servers take 0 or -1 for no limit.
        top_k: number("top_k", -1.0..=1e9).filter(|count| *count >= 1.0).map(|count| count as u32),
        seed: number("seed", i64::MIN as f64..=u64::MAX as f64)
            .map_or_else(|| getrandom::u64().unwrap_or_default(), f64::to_bits),
        stop,
        penalties: Penalties {
            frequency: number("frequency_penalty", -2.0..=2.0).unwrap_or_default() as f32,
            presence: number("presence_penalty", -2.0..=2.0).unwrap_or_default() as f32,
            repetition: number("repetition_penalty", 0.01..=10.0).map(|factor| factor as f32),
            bias,
        },
        top_logprobs: None,
    }
}

fn chat(values: &Values) -> Result<Question, ApiError> {
    let mut diagnostics = Diagnostics::default();
    let writing =
        sampling(values, GenerationSettings::greedy(DEFAULT_MAX_TOKENS), 1, &mut diagnostics);
    let messages = diagnostics.keep(messages(values)).filter(|_| diagnostics.errors.is_empty());
    let (messages, images) = messages.ok_or_else(|| ApiError::invalid(diagnostics.errors))?;
    Ok(Question::Chat { messages, images, is_for_base: text_of(values, "base") == "true", writing })
}

/// Reads the input that the job's task takes. Decoding is greedy unless a temperature is given.
fn read(job: &Job, values: &Values) -> Result<Question, ApiError> {
    let task = job.params.job.task;
    let inputs = || {
        if json!(values).to_string().len() > MAX_TEXT_BYTES {
            return Err(msg!("value-too-long", limit = MAX_TEXT_BYTES)).at(task.spec().inputs[0]);
        }
        Ok(Question::Inputs(values.clone()))
    };
    match task.spec().modality {
        Modality::Text if task.writes_text() => chat(values),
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
    /// Waits for the next piece of text or the result, skips progress, and collects warnings.
    pub async fn next_output(&mut self) -> Result<Answer, ServiceError> {
        loop {
            match self.answers.recv().await {
                Some(answer @ (Answer::Text(_) | Answer::Deltas(_) | Answer::Result(_))) => {
                    return Ok(answer);
                }
                Some(Answer::Failed(message)) => return Err(ServiceError::of_trainer(message)),
                Some(Answer::Warning(warning)) => self.warnings.push(warning),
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

/// Asks the job's result, or the checkpoint that the query or the body names. A table's row is not
/// searched for one, since it may have a column of that name.
pub async fn ask(
    app: &App,
    user: &Principal,
    job: &Job,
    query: Option<&str>,
    values: &Values,
) -> Result<Conversation, ApiError> {
    let choice = match checkpoint(&form_values(query.unwrap_or_default().as_bytes()))? {
        None if job.params.job.task.spec().modality != Modality::Table => checkpoint(values)?,
        in_query => in_query,
    };
    Ok(app.queue.ask(user, (job, choice), read(job, values)?).await?)
}

pub async fn predict(
    State(app): State<Shared>,
    Language(lang): Language,
    principal: Principal,
    job: Job,
    RawQuery(query): RawQuery,
    JsonOrForm(values): JsonOrForm,
) -> Result<Json<Value>, ApiError> {
    let mut conversation = ask(&app, &principal, &job, query.as_deref(), &values).await?;
    let mut result = conversation.result().await?;
    let warnings = Vec::from_iter(conversation.warnings.iter().map(|warning| warning.render(lang)));
    if !warnings.is_empty() {
        result["warnings"] = warnings.into();
    }
    result["device"] = conversation.device.into();
    Ok(Json(result))
}
