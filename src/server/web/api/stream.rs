//! Streams a job's events from their file. Each client reads at its own pace, so none can hold up
//! another or the trainer, and a long run takes no more memory than a short one.

use std::convert::Infallible;
use std::io::Write;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use futures_util::stream;
use nibble::protocol::{Event, EventReader};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;

use crate::store::{Credential, Job, JobId};
use crate::web::{ApiError, Shared, access, header_text};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A stream that says nothing for longer is closed by some proxies.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// The server buffers up to sixteen chunks for a client that does not read.
const CHUNK_BYTES: usize = 8 << 10;

/// Runs one blocking read at a time. However many clients replay a long run, they take one core,
/// and the pages have the rest.
async fn read_serially<T: Send + 'static>(read: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await.ok()?;
    spawn_blocking(move || (read(), turn).0).await.ok()
}

pub async fn metrics(State(app): State<Shared>, job: Job) -> Result<impl IntoResponse, ApiError> {
    let mut reader = EventReader::new(app.queue.folder(job.id).events(), 0);
    let records = spawn_blocking(move || reader.unvoided()).await?;
    let steps = records.map(|record| record.event).filter(|event| matches!(event, Event::Step(_)));
    let items = steps
        .enumerate()
        .map(|(at, step)| format!("{}{}", if at > 0 { "," } else { "" }, json!(step)));
    let chunks = stream::unfold(
        ["[".to_owned()].into_iter().chain(items).chain(["]".to_owned()]),
        async |mut pieces| {
            let (chunk, pieces) =
                read_serially(move || (String::from_iter(pieces.by_ref().take(32)), pieces))
                    .await?;
            (!chunk.is_empty()).then_some((Ok::<_, Infallible>(chunk), pieces))
        },
    );
    Ok((
        [("content-type", "application/json")],
        Body::from_stream(futures_util::StreamExt::fuse(chunks)),
    ))
}

struct Follower {
    app: Shared,
    id: JobId,
    credential: Option<(Credential, String)>,
    reader: EventReader,
    endings: watch::Receiver<()>,
    /// This event closes the stream. It is set once the job is neither waiting nor running.
    end_event: Option<String>,
    checked_at: Instant,
}

/// Formats the next whole lines as server-sent events. A line that a crash tore is left out.
fn next_events(reader: &mut EventReader) -> Vec<u8> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES + 512);
    reader.read_lines(|offset, line| {
        if line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(line).is_ok() {
            write!(chunk, "id: {offset}\ndata: ").expect("memory takes every write");
            chunk.extend([line, b"\n\n"].concat());
        }
        chunk.len() < CHUNK_BYTES
    });
    chunk
}

impl Follower {
    /// Returns the next chunk, and the follower too unless that chunk is the last.
    async fn next(mut self) -> Option<(Vec<u8>, Option<Follower>)> {
        loop {
            let is_due = self.checked_at.elapsed() > KEEP_ALIVE;
            if is_due {
                // A revoked token ends the streams that it opened.
                self.app.accounts.identify(self.credential.as_ref()).await.ok()??;
                self.checked_at = Instant::now();
            }
            // The status is checked before the file is read, so that the last events come before
            // the end.
            if is_due || self.endings.has_changed().ok()? {
                self.endings.mark_unchanged();
                let status = self.app.queue.store.status(self.id).await.ok()?;
                self.end_event = (!status.is_some_and(|status| status.is_active())).then(|| {
                    format!("event: end\ndata: {}\n\n", json!({"event": "end", "status": status}))
                });
            }
            if self.reader.is_behind() {
                let chunk;
                (chunk, self) =
                    read_serially(move || (next_events(&mut self.reader), self)).await?;
                if !chunk.is_empty() {
                    return Some((chunk, Some(self)));
                }
            }
            match self.end_event {
                Some(end) => return Some((end.into(), None)),
                None if is_due => return Some((b":\n\n".into(), Some(self))),
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }
}

/// Replays from the start or from `Last-Event-ID`, and ends with an `end` event once the job is at
/// rest.
pub async fn events(State(app): State<Shared>, job: Job, headers: HeaderMap) -> impl IntoResponse {
    let offset = header_text(&headers, "last-event-id").and_then(|id| id.parse().ok());
    let reader = EventReader::new(app.queue.folder(job.id).events(), offset.unwrap_or(0));
    let mut endings = app.queue.endings();
    endings.mark_changed();
    let credential = access::credential(&headers);
    let follower = Follower {
        app,
        id: job.id,
        credential,
        reader,
        endings,
        end_event: None,
        checked_at: Instant::now(),
    };
    let chunks = stream::unfold(Some(follower), async |follower| {
        follower?.next().await.map(|(chunk, follower)| (Ok::<_, Infallible>(chunk), follower))
    });
    // The second header keeps nginx from holding events back.
    (
        [("content-type", "text/event-stream"), ("x-accel-buffering", "no")],
        Body::from_stream(chunks),
    )
}
