//! Serves the files of a run folder.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Component, PathBuf};

use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use nibble::msg;
use tokio::task::spawn_blocking;
use tokio_util::io::ReaderStream;
use tower_http::services::ServeFile;
use zip::write::SimpleFileOptions;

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
async fn send(path: &std::path::Path, request: Request) -> Result<Response, ApiError> {
    let kind = match path.extension().and_then(|extension| extension.to_str()) {
        Some("json") => "application/json",
        Some("png") => "image/png",
        Some("jsonl" | "log" | "md") => TEXT,
        _ => "application/octet-stream",
    };
    let mut response = ServeFile::new(path).try_call(request).await?.into_response();
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}

pub async fn model_zip(State(app): State<Shared>, job: Job) -> Result<impl IntoResponse, ApiError> {
    if job.status != Status::Succeeded {
        return Err(ApiError::new(StatusCode::CONFLICT, msg!("job-no-model")));
    }
    zip_response(app.queue.folder(job.id).model(), format!("nibble-job-{}", job.id)).await
}

pub async fn zip_response(folder: PathBuf, name: String) -> Result<impl IntoResponse, ApiError> {
    let disposition = format!("attachment; filename=\"{name}.zip\"");
    let archive = spawn_blocking(move || zip_folder(&folder, &name)).await??;
    let headers = [
        (header::CONTENT_TYPE, "application/zip".to_owned()),
        (header::CONTENT_DISPOSITION, disposition),
        (header::CONTENT_LENGTH, archive.metadata()?.len().to_string()),
    ];
    Ok((
        headers,
        Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(archive), 1 << 16)),
    ))
}

/// Zips a folder into an anonymous temporary file. An archive that is streamed as it is made has no
/// sizes up front, which some unzippers need.
fn zip_folder(folder: &std::path::Path, name: &str) -> anyhow::Result<File> {
    let mut archive = zip::ZipWriter::new(tempfile::tempfile_in(folder)?);
    for entry in walkdir::WalkDir::new(folder)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file())
    {
        // Weights do not compress.
        let options =
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        let options = options.large_file(entry.metadata()?.len() >= u32::MAX.into());
        archive.start_file(
            format!("{name}/{}", entry.path().strip_prefix(folder)?.display()),
            options,
        )?;
        io::copy(&mut File::open(entry.path())?, &mut archive)?;
    }
    let mut file = archive.finish()?;
    file.rewind()?;
    Ok(file)
}
