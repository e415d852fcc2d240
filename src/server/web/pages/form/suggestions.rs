//! Tells the open form which of its suggested models fit in memory.

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use nibble::msg;
use nibble::params::{Params, Request};
use nibble::plan::preflight::Suggestions;
use nibble::util::i18n::{Lang, Message};
use serde_json::{Value, json};

use super::FormState;
use super::prefill::method_for;
use crate::error::ServiceError;
use crate::web::pages::PageContext;
use crate::web::{ApiError, Shared};
use crate::wording::{bytes, count};

/// An error in one of these has no bearing on another model's memory.
const UNUSED_FIELDS: [&str; 3] = ["model", "data_path", "valid_path"];

/// Returns a mark for each model, and a note of what the marks assume. There are none for a task
/// whose models are not described, and while a setting is invalid.
pub async fn marks(
    State(app): State<Shared>,
    page: PageContext,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let form = FormState::submitted(&body);
    let mut values = form.values();
    values.retain(|name, _| nibble::params::field(name).is_some());
    let (params, diagnostics) = Request::new(values).resolve();
    let is_valid = diagnostics.errors.iter().all(|error| UNUSED_FIELDS.contains(&&*error.field));
    let length = count(params.data.max_length.into());
    let (site, no_trainer) = app.queue.site().await?;
    let can_estimate = is_valid && no_trainer.is_none();
    let is_method_prefilled =
        !form.own.contains_key("quant_method") && params.quantization.quant_method.is_some();
    let follow_model = move |job: &mut Params| {
        if is_method_prefilled {
            job.quantization.quant_method = Some(method_for(job));
        }
    };
    let estimate =
        move || can_estimate.then(|| Suggestions::for_job(params, &site, follow_model)).flatten();
    let found = tokio::task::spawn_blocking(estimate).await.map_err(ServiceError::from)?;
    let Some(Suggestions { budget, peaks }) = found.filter(|found| !found.peaks.is_empty()) else {
        return Ok(Json(json!({"note": "", "marks": {}})));
    };
    let memory = bytes(budget.bytes);
    let note = match budget.is_gpu {
        true => msg!("suggestions-on-gpu", memory = memory, length = length),
        false => msg!("suggestions-on-cpu", memory = memory, length = length),
    };
    let marks = peaks
        .into_iter()
        .map(|(id, peak)| (id, mark(peak.map(|peak| (peak, budget.holds(peak))), page.lang)));
    Ok(Json(json!({"note": note.render(page.lang), "marks": Value::from_iter(marks)})))
}

/// Words a model's peak and whether that fits, or the reason why it has none.
fn mark(peak: Result<(u64, bool), Message>, lang: Lang) -> Value {
    let (fit, text, title) = match peak {
        Ok((peak, true)) => ("fits", format!("✓ {}", bytes(peak)), msg!("suggestion-fits")),
        Ok((peak, false)) => ("over", format!("✗ {}", bytes(peak)), msg!("suggestion-too-large")),
        Err(reason) => ("unsuited", lang.text("suggestion-unsuited"), reason),
    };
    json!({"fit": fit, "text": text, "title": title.render(lang)})
}
