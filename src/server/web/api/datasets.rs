//! Uploading, listing, previewing and deleting data.

use axum::Json;
use axum::extract::multipart::MultipartError;
use axum::extract::{Multipart, Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use nibble::msg;
use nibble::params::Filing;
use nibble::plan::preview::{Depth, Preview};
use nibble::util::error::{Fault, Findings};
use nibble::util::i18n::bytes;
use nibble::util::limits::limits;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use tokio::task::block_in_place;

use super::body::Flat;
use crate::accounts::Visitor;
use crate::queue::Purpose;
use crate::uploads::Upload;
use crate::web::language::Language;
use crate::web::{App, Problem, Shared};

/// What a form wraps around its file.
const WRAPPING_BYTES: u64 = 1 << 16;

#[derive(Serialize, JsonSchema)]
pub struct UploadList {
    datasets: Vec<Upload>,
}

pub fn body_limit() -> u64 {
    limits().max_upload_size + WRAPPING_BYTES
}

fn too_large() -> Problem {
    Problem::new(StatusCode::PAYLOAD_TOO_LARGE, msg!("limit-upload", limit = bytes(limits().max_upload_size)))
}

fn broken(error: MultipartError) -> Problem {
    match error.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(),
        _ => Problem::new(StatusCode::BAD_REQUEST, msg!("upload-broken")),
    }
}

/// Streams the form's `file` to disk.
pub async fn receive(
    app: &App,
    visitor: &Visitor,
    headers: &HeaderMap,
    mut form: Multipart,
) -> Result<Upload, Problem> {
    let stated = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if stated > Some(body_limit()) {
        return Err(too_large());
    }
    let refused = |message| Problem::invalid(vec![Fault::new("file", message)]);
    while let Some(mut field) = form.next_field().await.map_err(broken)? {
        if field.name() != Some("file") {
            continue;
        }
        let mut incoming = app.uploads.begin();
        // Read to the end even when the disk is full, or a client that is still sending never sees the reason.
        while let Some(chunk) = field.chunk().await.map_err(broken)? {
            incoming = incoming.and_then(|mut file| block_in_place(|| file.write(&chunk)).map(|()| file));
            if incoming.as_ref().is_ok_and(|file| file.bytes > limits().max_upload_size) {
                return Err(too_large());
            }
        }
        let incoming = incoming?;
        if incoming.bytes == 0 {
            return Err(Problem { message: msg!("upload-empty"), ..refused(msg!("upload-empty")) });
        }
        let (upload, is_new) = block_in_place(|| app.uploads.finish(incoming, field.file_name().unwrap_or_default()))?;
        if is_new {
            app.queue.store.set_upload_owner(&upload.id, visitor.id).await?;
        }
        return Ok(upload);
    }
    Err(refused(msg!("param-required", name = "file")))
}

pub async fn upload(
    State(app): State<Shared>,
    visitor: Visitor,
    headers: HeaderMap,
    form: Multipart,
) -> Result<(StatusCode, Json<Upload>), Problem> {
    Ok((StatusCode::CREATED, Json(receive(&app, &visitor, &headers, form).await?)))
}

pub async fn list(State(app): State<Shared>) -> Json<UploadList> {
    Json(UploadList { datasets: block_in_place(|| app.uploads.list()) })
}

pub async fn delete(
    State(app): State<Shared>,
    visitor: Visitor,
    Path(id): Path<String>,
) -> Result<StatusCode, Problem> {
    app.queue.delete_upload(&app.uploads, &id, &visitor).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn preview(
    State(app): State<Shared>,
    Language(lang): Language,
    Flat(mut values): Flat,
) -> Result<Json<Value>, Problem> {
    Filing::take(&mut values, &mut Findings::default());
    let params = Preview::resolve(app.queue.request(values)).map_err(|findings| Problem::invalid(findings.errors))?;
    let preview = app.queue.read(Purpose::Look, move |go_on| Preview::new(&params, Depth::Quick, go_on)).await?;
    Ok(Json(preview.map_err(|fault| Problem::invalid(vec![fault]))?.to_json(lang)))
}
