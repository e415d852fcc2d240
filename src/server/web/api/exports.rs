//! `POST /jobs/{id}/exports`.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use clap::ValueEnum;
use nibble::fault::Fault;
use nibble::i18n::excerpt;
use nibble::msg;
use nibble::params::{Values, plain};
use nibble::run::ExportFormat;
use schemars::JsonSchema;
use serde::Serialize;

use super::body::Flat;
use crate::store::Job;
use crate::web::{API, App, Problem, Shared, prefix};

#[derive(Serialize, JsonSchema)]
pub struct Export {
    format: ExportFormat,
    /// On the server.
    path: String,
    /// Downloads it.
    url: String,
    /// `url` without the server's prefix.
    #[serde(skip)]
    pub route: String,
    bytes: u64,
}

pub async fn make(app: &App, job: &Job, values: &Values) -> Result<Export, Problem> {
    let typed = values.get("format").map(plain).unwrap_or_default();
    let format = ExportFormat::from_str(typed.trim(), true).map_err(|_| {
        let message = msg!("value-not-a-choice", value = excerpt(&typed), choices = "packed, onnx");
        Problem::invalid(vec![Fault::new("format", message)])
    })?;
    let inside = app.queue.export(job, format).await?;
    let path = app.queue.folder(job.id).path().join(&inside);
    let route = format!("{API}/jobs/{}/files/{}", job.id, inside.display());
    Ok(Export {
        format,
        bytes: path.metadata()?.len(),
        path: path.display().to_string(),
        url: format!("{}{route}", prefix()),
        route,
    })
}

pub async fn create(State(app): State<Shared>, job: Job, Flat(values): Flat) -> Result<impl IntoResponse, Problem> {
    let export = make(&app, &job, &values).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, export.route.clone())], Json(export)))
}
