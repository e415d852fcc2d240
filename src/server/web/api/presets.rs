//! Handles the routes that save, list and delete presets, which are named sets of parameters.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use nibble::msg;
use nibble::params::Values;
use schemars::JsonSchema;
use serde::Serialize;

use super::body::JsonOrForm;
use crate::accounts::Principal;
use crate::error::ServiceError;
use crate::store::Preset;
use crate::web::{ApiError, Shared};

#[derive(Serialize, JsonSchema)]
pub struct PresetList {
    presets: Vec<Preset>,
}

pub async fn list(State(app): State<Shared>) -> Result<Json<PresetList>, ApiError> {
    Ok(Json(PresetList { presets: app.queue.store.presets().await? }))
}

pub async fn save(
    State(app): State<Shared>,
    principal: Principal,
    JsonOrForm(body): JsonOrForm,
) -> Result<(StatusCode, Json<Preset>), ApiError> {
    let params: Option<&Values> = body.get("params").and_then(|params| params.as_object());
    let params =
        params.ok_or_else(|| ServiceError::at("params", msg!("preset-no-params")))?.clone();
    let name = body.get("name").and_then(|name| name.as_str()).unwrap_or_default();
    Ok((
        StatusCode::CREATED,
        Json(app.queue.save_preset(&principal, ["name", name], params).await?),
    ))
}

pub async fn delete(
    State(app): State<Shared>,
    principal: Principal,
    Path(id): Path<i64>,
) -> Result<StatusCode, ApiError> {
    app.queue.delete_preset(id, &principal).await?;
    Ok(StatusCode::NO_CONTENT)
}
