//! Sends a completion's replies to the client, whole or as a stream of chunks.

use axum::Json;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use nibble::msg;
use nibble::params::Values;
use nibble::protocol::{Answer, Completion, Delta, Question};
use nibble::util::i18n::{Lang, list};
use serde_json::{Value, json};

use super::{NamedModel, error_body};
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::web::api::questions::sse_response;
use crate::web::{ApiError, App, text_of};

/// How a route writes its replies.
pub trait Dialect: Send + 'static {
    const ID_PREFIX: &'static str;
    /// These are the `object` of a whole response and that of a chunk.
    const OBJECTS: [&'static str; 2];

    /// Writes a whole reply, or in a stream the next part of one, as an entry of `choices`.
    fn choice(&mut self, delta: Delta, is_streamed: bool) -> Value;
}

pub struct Responder<'a> {
    pub app: &'a App,
    pub user: &'a Principal,
    pub lang: Lang,
    pub model: NamedModel,
    pub values: &'a Values,
    /// These options of the request have no effect.
    pub unused: Vec<String>,
}

/// Adds a warning about options without effect to a response, if there are any.
pub fn with_warning(mut body: Value, unused: &[String], lang: Lang) -> Value {
    if !unused.is_empty() {
        body["warnings"] =
            json!([msg!("openai-options-unused", names = list(unused)).render(lang)]);
    }
    body
}

impl Responder<'_> {
    pub async fn respond<D: Dialect>(
        self,
        request: Completion,
        mut dialect: D,
    ) -> Result<Response, ApiError> {
        let Responder { app, user, lang, model, values, unused } = self;
        let question = Question::Complete(request.into());
        let mut conversation =
            app.queue.ask(user, (&model.job, model.checkpoint), question).await?;
        let now = jiff::Timestamp::now();
        let is_streamed = text_of(values, "stream") == "true";
        let device = [("x-nibble-device", conversation.device.clone())];
        let wrap = move |choices: Vec<Value>, usage: &Value| {
            json!({
                "id": format!("{}-{:x}", D::ID_PREFIX, now.as_nanosecond()),
                "object": D::OBJECTS[usize::from(is_streamed)],
                "created": now.as_second(),
                "model": model.name,
                "choices": choices,
                "usage": usage,
            })
        };
        let all_unused = move |result: &Value| {
            let variables = result["unused_variables"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str);
            Vec::from_iter(unused.iter().cloned().chain(variables.map(str::to_owned)))
        };
        if !is_streamed {
            let mut replies: Vec<Delta> = Vec::new();
            let result = loop {
                match conversation.next_output().await? {
                    Answer::Deltas(deltas) => {
                        for delta in deltas {
                            replies.extend(
                                (replies.len()..=delta.index)
                                    .map(|index| Delta { index, ..Delta::default() }),
                            );
                            replies[delta.index].append(delta);
                        }
                    }
                    Answer::Result(result) => break result,
                    _ => {}
                }
            };
            let choices = replies.into_iter().map(|reply| dialect.choice(reply, false)).collect();
            let body = with_warning(wrap(choices, &result["usage"]), &all_unused(&result), lang);
            return Ok((device, Json(body)).into_response());
        }

        // The first answer is awaited before the stream starts, so that a refused request gets its status.
        let first = conversation.next_output().await?;
        let wants_usage =
            values.get("stream_options").is_some_and(|options| options["include_usage"] == true);
        let chunks =
            stream::iter([first]).chain(conversation.into_stream()).flat_map(move |answer| {
                stream::iter(match answer {
                    Answer::Deltas(deltas) => deltas
                        .into_iter()
                        .map(|own| wrap(vec![dialect.choice(own, true)], &Value::Null))
                        .collect(),
                    Answer::Result(result) => {
                        let unused = all_unused(&result);
                        let last = with_warning(wrap(Vec::new(), &result["usage"]), &unused, lang);
                        match (wants_usage, unused.is_empty()) {
                            (true, _) => vec![last],
                            (false, true) => Vec::new(),
                            // A client that did not ask for the usage expects a choice in every chunk.
                            (false, false) => {
                                let empty = wrap(
                                    vec![dialect.choice(Delta::default(), true)],
                                    &Value::Null,
                                );
                                vec![with_warning(empty, &unused, lang)]
                            }
                        }
                    }
                    Answer::Failed(message) => {
                        vec![error_body(&ServiceError::of_trainer(message).into(), lang)]
                    }
                    _ => Vec::new(),
                })
            });
        let lines =
            chunks.map(|chunk| chunk.to_string()).chain(stream::iter(["[DONE]".to_owned()]));
        Ok((device, sse_response(lines)).into_response())
    }
}
