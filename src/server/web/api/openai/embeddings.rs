//! Handles `POST /v1/embeddings`, for the jobs of `sentence-embedding`.

use axum::Json;
use axum::extract::State;
use base64::prelude::{BASE64_STANDARD, Engine};
use nibble::msg;
use nibble::params::Values;
use nibble::protocol::Question;
use nibble::util::error::{AtField, FieldError};
use nibble::util::i18n::excerpt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::responding::with_warning;
use super::{NamedModel, options};
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::web::api::body::JsonOrForm;
use crate::web::api::listing::positive_integer;
use crate::web::api::questions::MAX_TEXT_BYTES;
use crate::web::language::Language;
use crate::web::{ApiError, Shared, text_of};

const MAX_TEXTS: usize = 2048;

#[derive(Deserialize)]
struct Embedded {
    embeddings: Vec<Vec<f32>>,
    tokens: usize,
    truncated: usize,
}

fn texts(values: &Values) -> Result<Vec<String>, FieldError> {
    let given = values.get("input").unwrap_or(&Value::Null);
    if given.to_string().len() > MAX_TEXT_BYTES {
        return Err(msg!("value-too-long", limit = MAX_TEXT_BYTES)).at("input");
    }
    let each = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
    let text = |own: &Value| own.as_str().filter(|text| !text.trim().is_empty()).map(str::to_owned);
    let texts = each.iter().map(text).collect::<Option<Vec<_>>>();
    let texts = texts.filter(|all| (1..=MAX_TEXTS).contains(&all.len()));
    texts.ok_or_else(|| msg!("openai-bad-input", limit = MAX_TEXTS)).at("input")
}

/// Keeps a vector's first `dimensions`, and scales it to unit length as OpenAI does.
fn shortened(mut vector: Vec<f32>, dimensions: usize) -> Vec<f32> {
    vector.truncate(dimensions);
    let norm = vector.iter().map(|own| own * own).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.into_iter().map(|own| own / norm).collect()
}

pub async fn create(
    State(app): State<Shared>,
    Language(lang): Language,
    user: Principal,
    JsonOrForm(values): JsonOrForm,
) -> Result<Json<Value>, ApiError> {
    let model = NamedModel::find(&app, &text_of(&values, "model"), super::embeds).await?;
    let in_base64 = match &*text_of(&values, "encoding_format") {
        "" | "float" => false,
        "base64" => true,
        other => {
            let unknown =
                msg!("value-not-a-choice", value = excerpt(other), choices = "float, base64");
            return Err(ServiceError::at("encoding_format", unknown).into());
        }
    };
    let question = Question::Embed(texts(&values).map_err(ApiError::at)?);
    let result =
        app.queue.ask(&user, (&model.job, model.checkpoint), question).await?.result().await?;
    let Embedded { embeddings, tokens, truncated } = serde_json::from_value(result)?;
    let dimensions = positive_integer(&values, "dimensions", embeddings[0].len() as u32)
        .map_err(ApiError::at)?;
    let entry = |(index, vector): (usize, Vec<f32>)| {
        let vector =
            dimensions.into_iter().fold(vector, |vector, count| shortened(vector, count as usize));
        let embedding = match in_base64 {
            true => json!(
                BASE64_STANDARD
                    .encode(Vec::from_iter(vector.into_iter().flat_map(f32::to_le_bytes)))
            ),
            false => json!(vector),
        };
        json!({"object": "embedding", "index": index, "embedding": embedding})
    };
    let body = json!({
        "object": "list",
        "model": model.name,
        "data": Value::from_iter(embeddings.into_iter().enumerate().map(entry)),
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    });
    let mut body =
        with_warning(body, &options::unused(&values, &["input encoding_format dimensions"]), lang);
    if truncated > 0 {
        let cut =
            msg!("openai-inputs-cut", count = truncated, limit = model.job.params.data.max_length);
        let earlier = body["warnings"].as_array().cloned().unwrap_or_default();
        body["warnings"] = [earlier, vec![cut.render(lang).into()]].concat().into();
    }
    Ok(Json(body))
}
