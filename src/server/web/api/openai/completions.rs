//! Handles `POST /v1/completions`, whose prompts go through no chat template.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::response::Response;
use nibble::msg;
use nibble::params::{Task, Values};
use nibble::protocol::{
    Completion, CompletionInput, Delta, GenerationSettings, RawPrompt, TokenLogprob,
};
use nibble::util::error::{AtField, Diagnostics, FieldError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::responding::{Dialect, Responder};
use super::{NamedModel, options};
use crate::accounts::Principal;
use crate::web::api::body::JsonOrForm;
use crate::web::api::listing::flag;
use crate::web::api::questions::{self, MAX_TEXT_BYTES, SAMPLING_OPTIONS};
use crate::web::language::Language;
use crate::web::{ApiError, Shared, text_of};

const OPTIONS: &str = "prompt stream stream_options n logprobs echo response_format";
/// This is OpenAI's default on this route.
const DEFAULT_MAX_TOKENS: u32 = 16;
const MAX_PROMPTS: usize = 64;

fn prompts(values: &Values) -> Result<Vec<RawPrompt>, FieldError> {
    let given = values.get("prompt").unwrap_or(&Value::Null);
    if given.to_string().len() > MAX_TEXT_BYTES {
        return Err(msg!("value-too-long", limit = MAX_TEXT_BYTES)).at("prompt");
    }
    let all =
        RawPrompt::deserialize(given).map(|one| vec![one]).or_else(|_| Vec::deserialize(given));
    let all = all.ok().filter(|all| all.len() <= MAX_PROMPTS);
    all.ok_or_else(|| msg!("openai-bad-prompt", limit = MAX_PROMPTS)).at("prompt")
}

/// Writes a token as OpenAI does, with its bytes spelt out if it is only a part of a character.
fn token_text(bytes: &[u8]) -> String {
    std::str::from_utf8(bytes)
        .map_or_else(|_| format!("bytes:{}", bytes.escape_ascii()), str::to_owned)
}

struct TextDialect {
    has_logprobs: bool,
    /// This counts the characters of each reply's tokens so far.
    offsets: BTreeMap<usize, usize>,
}

impl TextDialect {
    fn logprobs(&mut self, index: usize, tokens: &[TokenLogprob]) -> Value {
        let offset = self.offsets.entry(index).or_default();
        let is_first_byte = |byte: &&u8| **byte & 0xc0 != 0x80;
        let starts = tokens.iter().map(|own| {
            std::mem::replace(offset, *offset + own.bytes.iter().filter(is_first_byte).count())
        });
        let top = |own: &TokenLogprob| {
            let likeliest = own.top.iter().map(|(bytes, logprob)| (token_text(bytes), *logprob));
            Some(Value::from_iter(likeliest.chain([(token_text(&own.bytes), own.logprob?)])))
        };
        json!({
            "tokens": Value::from_iter(tokens.iter().map(|own| token_text(&own.bytes))),
            "token_logprobs": Value::from_iter(tokens.iter().map(|own| own.logprob)),
            "top_logprobs": Value::from_iter(tokens.iter().map(top)),
            "text_offset": Value::from_iter(starts),
        })
    }
}

impl Dialect for TextDialect {
    const ID_PREFIX: &'static str = "cmpl";
    const OBJECTS: [&'static str; 2] = ["text_completion"; 2];

    fn choice(&mut self, delta: Delta, _: bool) -> Value {
        let logprobs = self.has_logprobs.then(|| self.logprobs(delta.index, &delta.logprobs));
        json!({"index": delta.index, "text": delta.content, "logprobs": logprobs, "finish_reason": delta.finish_reason})
    }
}

pub async fn create(
    State(app): State<Shared>,
    Language(lang): Language,
    user: Principal,
    JsonOrForm(values): JsonOrForm,
) -> Result<Response, ApiError> {
    let model = NamedModel::find(&app, &text_of(&values, "model"), Task::writes_text).await?;
    let mut diagnostics = Diagnostics::default();
    let usual =
        GenerationSettings { temperature: 1.0, ..GenerationSettings::greedy(DEFAULT_MAX_TOKENS) };
    let mut settings = questions::sampling(&values, usual, 0, &mut diagnostics);
    settings.top_logprobs = diagnostics.keep(options::top_logprobs(&values, "logprobs")).flatten();
    let dialect =
        TextDialect { has_logprobs: settings.top_logprobs.is_some(), offsets: BTreeMap::new() };
    let request = Completion {
        input: CompletionInput::Prompts {
            prompts: diagnostics.keep(prompts(&values)).unwrap_or_default(),
            echo: diagnostics.keep(flag(&values, "echo")).flatten().unwrap_or(false),
        },
        choices: diagnostics.keep(options::choices(&values)).unwrap_or(1),
        schema: diagnostics.keep(options::response_schema(&values)).flatten(),
        is_for_base: model.is_base,
        settings,
    };
    if !diagnostics.errors.is_empty() {
        return Err(ApiError::invalid(diagnostics.errors));
    }
    let mut unused = options::unused(&values, &[OPTIONS, SAMPLING_OPTIONS]);
    unused.retain(|name| name != "best_of" || values["best_of"] != request.choices);
    Responder { app: &app, user: &user, lang, model, values: &values, unused }
        .respond(request, dialect)
        .await
}
