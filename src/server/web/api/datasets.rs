//! Handles the routes that upload, list, preview and delete datasets.

use axum::Json;
use axum::extract::multipart::MultipartError;
use axum::extract::{Multipart, Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use nibble::msg;
use nibble::params::JobMetadata;
use nibble::plan::preview::Preview;
use nibble::util::error::{Diagnostics, FieldError};
use nibble::util::i18n::bytes;
use nibble::util::limits::limits;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::task::block_in_place;

use super::body::JsonOrForm;
use crate::accounts::Principal;
use crate::checker::Inspect;
use crate::queue::Purpose;
use crate::uploads::Upload;
use crate::web::language::Language;
use crate::web::{ApiError, App, Shared};

/// A multipart form may add this many bytes to its file.
const MULTIPART_OVERHEAD_BYTES: u64 = 1 << 16;

#[derive(Serialize, JsonSchema)]
pub struct UploadList {
    datasets: Vec<Upload>,
}

pub fn body_limit() -> u64 {
    limits().max_upload_size + MULTIPART_OVERHEAD_BYTES
}

fn too_large() -> ApiError {
    ApiError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        msg!("limit-upload", limit = bytes(limits().max_upload_size)),
    )
}

fn multipart_error(error: MultipartError) -> ApiError {
    match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(),
        _ => ApiError::new(StatusCode::BAD_REQUEST, msg!("upload-broken")),
    }
}

/// Streams the form's `file` to disk.
pub async fn receive(
    app: &App,
    principal: &Principal,
    headers: &HeaderMap,
    mut form: Multipart,
) -> Result<Upload, ApiError> {
    let stated =
        headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if stated > Some(body_limit()) {
        return Err(too_large());
    }
    let refused = |message| ApiError::invalid(vec![FieldError::new("file", message)]);
    while let Some(mut field) = form.next_field().await.map_err(multipart_error)? {
        if field.name() != Some("file") {
            continue;
        }
        let mut incoming = app.uploads.begin();
        // Read to the end even when the disk is full, or a client that is still sending never sees
        // the reason.
        while let Some(chunk) = field.chunk().await.map_err(multipart_error)? {
            incoming =
                incoming.and_then(|mut file| block_in_place(|| file.write(&chunk)).map(|()| file));
            if incoming.as_ref().is_ok_and(|file| file.bytes > limits().max_upload_size) {
                return Err(too_large());
            }
        }
        let incoming = incoming?;
        if incoming.bytes == 0 {
            return Err(ApiError {
                message: msg!("upload-empty"),
                ..refused(msg!("upload-empty"))
            });
        }
        let (upload, is_new) =
            block_in_place(|| app.uploads.finish(incoming, field.file_name().unwrap_or_default()))?;
        if is_new {
            app.queue.store.set_upload_owner(&upload.id, principal.id).await?;
        }
        return Ok(upload);
    }
    Err(refused(msg!("param-required", name = "file")))
}

pub async fn upload(
    State(app): State<Shared>,
    principal: Principal,
    headers: HeaderMap,
    form: Multipart,
) -> Result<(StatusCode, Json<Upload>), ApiError> {
    Ok((StatusCode::CREATED, Json(receive(&app, &principal, &headers, form).await?)))
}

pub async fn list(State(app): State<Shared>) -> Json<UploadList> {
    Json(UploadList { datasets: block_in_place(|| app.uploads.list()) })
}

pub async fn delete(
    State(app): State<Shared>,
    principal: Principal,
    Path(id): Path<String>,
) -> Result<StatusCode, ApiError> {
    app.queue.delete_upload(&app.uploads, &id, &principal).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn preview(
    State(app): State<Shared>,
    Language(lang): Language,
    principal: Principal,
    JsonOrForm(mut values): JsonOrForm,
) -> Result<Json<Box<RawValue>>, ApiError> {
    JobMetadata::take(&mut values, &mut Diagnostics::default());
    let params = Preview::resolve(app.queue.request(values))
        .map_err(|diagnostics| ApiError::invalid(diagnostics.errors))?;
    let inspect = Inspect { params, is_quick: true, lang };
    app.queue.read(&principal, Purpose::Preview, inspect).await?.map(Json).map_err(ApiError::at)
}
