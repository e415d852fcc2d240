//! Sends a folder as a zip, without making a copy of it.
//!
//! Some unzippers need each entry's size and checksum before its content. So the archive is first
//! written to a sparse file in memory, with a hole where each large file belongs, and is then sent
//! with those holes filled from the files themselves.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use nibble::msg;
use rustix::fs::{MemfdFlags, memfd_create};
use sha2::{Digest, Sha256};
use tokio::task::{block_in_place, spawn_blocking};
use zip::write::SimpleFileOptions;

use crate::accounts::Principal;
use crate::web::request_limits::holding;
use crate::web::{ApiError, App, header_text};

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

/// Returns a tag that changes whenever the archive of these files would.
fn etag_of(files: &[(String, File)]) -> io::Result<String> {
    let mut digest = Sha256::new();
    for (name, file) in files {
        let own = file.metadata()?;
        digest.update(format!("{name} {} {} {}\n", own.len(), own.mtime(), own.mtime_nsec()));
    }
    Ok(format!("\"{}\"", &nibble::io::files::hex(digest)[..32]))
}

/// Cuts the parts down to these bytes of the archive.
fn within(parts: Vec<Part>, wanted: Range<u64>) -> Vec<Part> {
    let mut offset = 0;
    let cut = |(file, Range { start, end }): Part| {
        let at = |byte: u64| (start + byte.saturating_sub(offset)).min(end);
        let kept = at(wanted.start)..at(wanted.end);
        offset += end - start;
        (file, kept)
    };
    parts.into_iter().map(cut).collect()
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
    request: &HeaderMap,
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
    let etag = etag_of(&files)?;
    let (parts, transfer) = spawn_blocking(move || (lay_out(files), transfer)).await?;
    let parts = parts?;
    let length: u64 = parts.iter().map(|(_, range)| range.end - range.start).sum();
    let is_unchanged = header_text(request, "if-range").is_none_or(|known| known == etag);
    let asked = header_text(request, "range").filter(|_| is_unchanged);
    let asked = asked.and_then(|text| http_range_header::parse_range_header(text).ok());
    let (status, wanted) = match asked.map(|asked| asked.validate(length)) {
        Some(Ok(ranges)) if ranges.len() == 1 => {
            (StatusCode::PARTIAL_CONTENT, *ranges[0].start()..ranges[0].end() + 1)
        }
        Some(Err(_)) => {
            let whole = [(header::CONTENT_RANGE, format!("bytes */{length}"))];
            return Ok((StatusCode::RANGE_NOT_SATISFIABLE, whole).into_response());
        }
        Some(Ok(_)) | None => (StatusCode::OK, 0..length),
    };
    let headers = [
        (header::CONTENT_TYPE, "application/zip".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.zip\"")),
        (header::CONTENT_LENGTH, (wanted.end - wanted.start).to_string()),
        (header::ACCEPT_RANGES, "bytes".to_owned()),
        (header::ETAG, etag),
    ];
    let range = (status == StatusCode::PARTIAL_CONTENT).then(|| {
        [(header::CONTENT_RANGE, format!("bytes {}-{}/{length}", wanted.start, wanted.end - 1))]
    });
    Ok((status, headers, range, holding(body_of(within(parts, wanted)), transfer)).into_response())
}
