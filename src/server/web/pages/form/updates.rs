//! Answers the requests by which an open job form keeps up with its values.

use askama::Template;
use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::Html;
use nibble::util::error::Diagnostics;
use serde_json::{Value, json};

use super::parts::{Parts, follow_up_notice};
use super::{Estimate, Feedback, Fields, FormState};
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::queue::Purpose;
use crate::web::pages::PageContext;
use crate::web::{ApiError, Shared};

/// Returns what is known without opening the model or the data, which is quick enough for every keystroke.
pub async fn preview(
    State(app): State<Shared>,
    page: PageContext,
    body: Bytes,
) -> Result<Json<Value>, ApiError> {
    let filled = FormState::submitted(&body);
    let mut update = json!(Parts::of(&app, &page, &filled)?);
    update["fields"] = Fields::new(&filled, None, &Diagnostics::default(), page.lang).to_json();
    update["follow_up_notice"] = follow_up_notice(&filled, &page).into();
    update["follow_ups"] = filled.follow_ups.into();
    Ok(Json(update))
}

/// Checks the job, and renders the estimate. It carries the fields as the check has resolved them,
/// with their errors and warnings.
pub async fn estimate(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    body: Bytes,
) -> Result<Html<String>, ApiError> {
    let filled = FormState::submitted(&body);
    let Feedback { checked, diagnostics, estimate, .. } =
        match app.queue.check(filled.values(), &principal, Purpose::Preview).await {
            Ok((checked, _)) => Feedback::default().with_check(&app, &page, checked).await,
            Err(ServiceError::Invalid(diagnostics)) => {
                Feedback { diagnostics, ..Feedback::default() }
            }
            Err(other) => return Err(other.into()),
        };
    let estimate = estimate.unwrap_or_else(|| Estimate::unknown(page.lang, &diagnostics.errors));
    let fields = Fields::new(&filled, checked.as_ref(), &diagnostics, page.lang);
    // This sets no language cookie, since it may arrive after the visitor has chosen another language.
    Ok(Html(estimate.carrying(fields.to_json()).render()?))
}
