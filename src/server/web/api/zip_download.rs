//! Sends a folder as a zip, without making a copy of it.
//!
//! Some unzippers need each entry's size and checksum before its content. So the archive is first
//! written to a sparse file in memory, with a hole where each large file belongs, and is then sent
//! with those holes filled from the files themselves.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use nibble::msg;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::task::{block_in_place, spawn_blocking};
use zip::write::SimpleFileOptions;

use crate::accounts::Principal;
use crate::web::request_limits::holding;
use crate::web::{ApiError, App};

/// A file up to this size is kept in memory, and so holds no descriptor during the download.
const SMALL_FILE_BYTES: u64 = 64 << 10;
const CHUNK_BYTES: u64 = 128 << 10;

/// The archive is a sequence of such ranges of open files.
type Part = (Arc<File>, Range<u64>);

/// Writes to a file, or leaves a hole of the same length while `skips` is set.
struct SparseWriter<'a> {
    file: &'a File,
    skips: &'a Cell<bool>,
}

impl Write for SparseWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.skips.get() {
            self.file.seek_relative(bytes.len() as i64).map(|()| bytes.len())
        } else {
            self.file.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for SparseWriter<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

/// Opens every file under a folder, and names it as the archive `name` will.
fn open_files(folder: &Path, name: &str) -> io::Result<Vec<(String, File)>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            let relative = entry.path().strip_prefix(folder).map_err(io::Error::other)?;
            files.push((format!("{name}/{}", relative.display()), File::open(entry.path())?));
        }
    }
    Ok(files)
}

fn lay_out(files: Vec<(String, File)>) -> anyhow::Result<Vec<Part>> {
    let outline = Arc::new(File::from(memfd_create("zip", MemfdFlags::CLOEXEC)?));
    let skips = Cell::new(false);
    let mut archive = zip::ZipWriter::new(SparseWriter { file: &outline, skips: &skips });
    let mut parts = Vec::new();
    let mut last_hole_end = 0;
    for (name, mut file) in files {
        let length = file.metadata()?.len();
        // Weights do not compress.
        let options =
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(name, options.large_file(length >= u32::MAX.into()))?;
        let start = (&*outline).stream_position()?;
        skips.set(length > SMALL_FILE_BYTES);
        let length = io::copy(&mut file, &mut archive)?;
        if skips.replace(false) {
            parts.push((Arc::clone(&outline), last_hole_end..start));
            parts.push((Arc::new(file), 0..length));
            last_hole_end = start + length;
        }
    }
    archive.finish()?;
    parts.push((Arc::clone(&outline), last_hole_end..outline.metadata()?.len()));
    Ok(parts)
}

fn body_of(parts: Vec<Part>) -> Body {
    let chunks = parts.into_iter().flat_map(|(file, Range { start, end })| {
        let offsets = (start..end).step_by(CHUNK_BYTES as usize);
        offsets.map(move |offset| (Arc::clone(&file), offset, CHUNK_BYTES.min(end - offset)))
    });
    Body::from_stream(stream::iter(chunks).then(async |(file, offset, length)| {
        let mut chunk = vec![0; length as usize];
        spawn_blocking(move || file.read_exact_at(&mut chunk, offset).map(|()| chunk)).await?
    }))
}

/// Responds with the folder as `name.zip`. A download that has begun outlives the folder.
pub async fn respond(
    app: &App,
    user: &Principal,
    folder: &Path,
    name: &str,
) -> Result<Response, ApiError> {
    let transfer = app.limits.begin_transfer(user).await?;
    let no_deletion = app.queue.deletions.hold().await;
    let files =
        block_in_place(|| open_files(folder, name)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                ApiError::new(StatusCode::NOT_FOUND, msg!("job-no-such-file", name = name))
            }
            _ => error.into(),
        })?;
    drop(no_deletion);
    let (parts, transfer) = spawn_blocking(move || (lay_out(files), transfer)).await?;
    let parts = parts?;
    let length: u64 = parts.iter().map(|(_, range)| range.end - range.start).sum();
    let headers = [
        (header::CONTENT_TYPE, "application/zip".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.zip\"")),
        (header::CONTENT_LENGTH, length.to_string()),
    ];
    Ok((headers, holding(body_of(parts), transfer)).into_response())
}
