//! `/api/v1`. Once released, a route keeps working.

mod body;
pub mod datasets;
pub mod exports;
mod jobs;
mod openapi;
mod run_files;
mod stream;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{delete, get, post};

use super::Shared;
pub use jobs::Listing;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/jobs", post(jobs::create).get(jobs::list))
        .route("/jobs/check", post(jobs::check))
        .route("/jobs/{id}", get(jobs::show).delete(jobs::delete))
        .route("/jobs/{id}/stop", post(jobs::stop))
        .route("/jobs/{id}/resume", post(jobs::resume))
        .route("/jobs/{id}/move", post(jobs::move_in_queue))
        .route("/jobs/{id}/exports", post(exports::create))
        .route("/jobs/{id}/metrics", get(run_files::metrics))
        .route("/jobs/{id}/log", get(run_files::log))
        .route("/jobs/{id}/events", get(stream::events))
        .route("/jobs/{id}/files/{*path}", get(run_files::file))
        .route("/jobs/{id}/model.zip", get(run_files::model_zip))
        .route(
            "/datasets",
            post(datasets::upload).layer(DefaultBodyLimit::max(datasets::body_limit() as usize)).get(datasets::list),
        )
        .route("/datasets/preview", post(datasets::preview))
        .route("/datasets/{id}", delete(datasets::delete))
        .route("/openapi.json", get(async || axum::Json(openapi::document())))
}
