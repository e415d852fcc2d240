//! Handles the job form's buttons that save and delete a preset. Both return the form as it was.

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::Response;
use nibble::msg;

use super::PageContext;
use super::form::{Feedback, render, render_refused};
use super::form_state::{FormState, PRESET_NAME};
use crate::accounts::Principal;
use crate::web::{ApiError, Shared};

pub async fn save(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    body: Bytes,
) -> Response {
    let filled = FormState::submitted(&body);
    match app
        .queue
        .save_preset(&principal, [PRESET_NAME, &filled.preset_name], filled.visible())
        .await
    {
        Ok(preset) => {
            let done = Some(page.say(&msg!("preset-saved", name = preset.name)));
            render(&app, &page, &filled, Feedback { done, ..Feedback::default() }).await
        }
        Err(error) => {
            let mut error = ApiError::from(error);
            if !error.errors.is_empty() {
                error.message = msg!("preset-not-saved");
            }
            render_refused(&app, &page, &filled, error).await
        }
    }
}

pub async fn delete(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    Path(id): Path<i64>,
    body: Bytes,
) -> Response {
    let filled = FormState::submitted(&body);
    match app.queue.delete_preset(id, &principal).await {
        Ok(()) => {
            render(
                &app,
                &page,
                &filled,
                Feedback { done: Some(page.t("preset-deleted")), ..Feedback::default() },
            )
            .await
        }
        Err(error) => render_refused(&app, &page, &filled, error.into()).await,
    }
}
