//! Serves the files of a run folder.

use std::path::Component;

use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use nibble::msg;
use tower::ServiceExt;
use tower_http::services::ServeFile;

use super::zip_download;
use crate::accounts::Principal;
use crate::store::{Job, Status};
use crate::web::{ApiError, Shared};

const TEXT: &str = "text/plain; charset=utf-8";

pub async fn log(
    State(app): State<Shared>,
    job: Job,
    request: Request,
) -> Result<Response, ApiError> {
    let path = app.queue.folder(job.id).log();
    if path.exists() {
        send(&path, request).await
    } else {
        Ok(([(header::CONTENT_TYPE, TEXT)], "").into_response())
    }
}

pub async fn file(
    State(app): State<Shared>,
    job: Job,
    Path((_, name)): Path<(String, String)>,
    request: Request,
) -> Result<Response, ApiError> {
    let inside =
        std::path::Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
    let path = app.queue.folder(job.id).path().join(&name);
    if !inside || !path.is_file() {
        return Err(ApiError::new(
            StatusCode::NOT_FOUND,
            msg!("job-no-such-file", name = nibble::util::i18n::excerpt(&name)),
        ));
    }
    send(&path, request).await
}

/// Sends a file with support for range requests, and never as a type that a browser would execute.
pub async fn send(path: &std::path::Path, request: Request) -> Result<Response, ApiError> {
    let kind = match path.extension().and_then(|extension| extension.to_str()) {
        Some("json") => "application/json",
        Some("png") => "image/png",
        Some("jsonl" | "log" | "md") => TEXT,
        _ => "application/octet-stream",
    };
    // Called as a service, this answers 404 for a file that a clean-up has just removed.
    let mut response = ServeFile::new(path).oneshot(request).await?.into_response();
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}

pub async fn model_zip(
    State(app): State<Shared>,
    principal: Principal,
    job: Job,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    if job.status != Status::Succeeded {
        return Err(ApiError::new(StatusCode::CONFLICT, msg!("job-no-model")));
    }
    let folder = app.queue.folder(job.id).model();
    zip_download::respond(&app, &principal, &folder, &format!("nibble-job-{}", job.id), &headers)
        .await
}
