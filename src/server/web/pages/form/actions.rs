//! Handles the requests that fill the job form or check it, and queue nothing.

use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::response::Response;
use nibble::msg;
use nibble::params::import::Origin;
use nibble::params::{self, Params};
use nibble::util::error::FieldError;

use super::{Feedback, FormState, prefill, presets, render, render_refused};
use crate::accounts::Principal;
use crate::queue::Purpose;
use crate::store::Job;
use crate::web::pages::PageContext;
use crate::web::{ApiError, App, Shared, form_values, text_of};

/// Shows the form, filled in with the quick start or a `preset`. Any parameters in the query
/// override those.
pub async fn show(
    State(app): State<Shared>,
    page: PageContext,
    RawQuery(query): RawQuery,
) -> Result<Response, ApiError> {
    let given = form_values(query.unwrap_or_default().as_bytes());
    let preset = match text_of(&given, "preset").parse() {
        Ok(id) => Some(app.queue.preset(id).await?),
        Err(_) => None,
    };
    let declared = given
        .into_iter()
        .filter_map(|(name, value)| Some((params::form_field(&name)?.name.clone(), value)));
    let mut filled =
        FormState::with(preset.iter().flat_map(presets::values_of).chain(declared).collect());
    filled.preset_name = preset.map(|preset| preset.name).unwrap_or_default();
    Ok(render(&app, &page, &filled, Feedback::default()).await)
}

/// Shows the form again with what was typed, and with its errors if it had any. The language switch
/// and the presets' buttons submit here.
pub async fn show_again(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    body: Bytes,
) -> Response {
    let filled = FormState::submitted(&body);
    match filled.preset_use {
        Some((id, how)) => presets::apply(&app, &page, filled, id, how).await,
        None if filled.was_refused => render_check(&app, &page, &principal, &filled).await,
        None => render(&app, &page, &filled, Feedback::default()).await,
    }
}

/// Fills the form from a job file.
pub async fn import(State(app): State<Shared>, page: PageContext, body: Bytes) -> Response {
    let filled = FormState::submitted(&body);
    let origin = Origin::Pasted { dataset_info: filled.dataset_info.clone() };
    let request = match crate::job_file::parse(&filled.job_file, "YAML".as_ref(), origin) {
        Ok(request) => request,
        Err(refusal) => {
            let errors = refusal
                .errors
                .into_iter()
                .map(|error| FieldError { field: "form_import".into(), ..error });
            return render_refused(&app, &page, &filled, ApiError::invalid(errors.collect())).await;
        }
    };
    let names_width = request.given("quant_bits").is_some();
    let (params, mut diagnostics) = request.resolve();
    diagnostics.warnings.retain(|error| params::field(&error.field).is_none());
    for missing in diagnostics.errors.extract_if(.., |error| error.message.key == "param-required")
    {
        diagnostics
            .warnings
            .push(FieldError::new("form_import", msg!("form-import-lacks", name = &missing.field)));
    }
    let mut imported = FormState::with(prefill::own_values(&params, names_width));
    imported.was_refused = !diagnostics.errors.is_empty();
    let feedback =
        Feedback { diagnostics, done: Some(page.t("import-done")), ..Feedback::default() };
    render(&app, &page, &imported, feedback).await
}

/// Fills the form from a job. With `compress=true`, the new job compresses that job's result, and with
/// `checkpoint`, it starts from that one.
pub async fn clone_of(State(app): State<Shared>, page: PageContext, job: Job) -> Response {
    let query = form_values(page.uri.query().unwrap_or_default().as_bytes());
    let mut params: Params = match text_of(&query, "compress") == "true" {
        true => prefill::compressing(&job.params, app.queue.folder(job.id).path()),
        false => job.params,
    };
    if let Ok(step) = text_of(&query, "checkpoint").parse::<u64>() {
        params.tuning.init_from = Some(format!("{}@{step}", job.id));
    }
    render(&app, &page, &FormState::with(prefill::own_values(&params, true)), Feedback::default())
        .await
}

async fn render_check(
    app: &App,
    page: &PageContext,
    principal: &Principal,
    filled: &FormState,
) -> Response {
    match app.queue.check(filled.values(), principal, Purpose::Preview).await {
        Ok((checked, _)) => {
            let mut filled = filled.clone();
            filled.was_refused = false;
            render(app, page, &filled, Feedback::default().with_check(app, page, checked).await)
                .await
        }
        Err(error) => render_refused(app, page, filled, error.into()).await,
    }
}

pub async fn check(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    body: Bytes,
) -> Response {
    render_check(&app, &page, &principal, &FormState::submitted(&body)).await
}
