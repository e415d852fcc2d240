//! Uploading data files.

use axum::Json;
use axum::extract::multipart::MultipartError;
use axum::extract::{Multipart, State};
use axum::http::StatusCode;
use nibble::fault::Fault;
use nibble::msg;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::task::block_in_place;

use crate::uploads::Upload;
use crate::web::{Problem, Shared};
use crate::wording;

pub const MAX_BYTES: usize = 8 << 30;

#[derive(Serialize, JsonSchema)]
pub struct UploadList {
    datasets: Vec<Upload>,
}

fn broken(error: MultipartError) -> Problem {
    match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Problem::new(error.status(), msg!("upload-too-large", limit = wording::bytes(MAX_BYTES as u64)))
        }
        _ => Problem::new(StatusCode::BAD_REQUEST, msg!("upload-broken")),
    }
}

pub async fn upload(State(app): State<Shared>, mut form: Multipart) -> Result<(StatusCode, Json<Upload>), Problem> {
    while let Some(mut field) = form.next_field().await.map_err(broken)? {
        if field.name() != Some("file") {
            continue;
        }
        let mut incoming = app.uploads.begin()?;
        while let Some(chunk) = field.chunk().await.map_err(broken)? {
            block_in_place(|| incoming.write(&chunk))?;
        }
        let upload = block_in_place(|| app.uploads.finish(incoming, field.file_name().unwrap_or_default()))?;
        return Ok((StatusCode::CREATED, Json(upload)));
    }
    Err(Problem::invalid(vec![Fault::new("file", msg!("param-required", name = "file"))]))
}

pub async fn list(State(app): State<Shared>) -> Json<UploadList> {
    Json(UploadList { datasets: block_in_place(|| app.uploads.list()) })
}
