//! A job's events as server-sent events. Each client reads the file at its own pace, so none can hold up another, or
//! the trainer.

use std::time::Duration;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{Stream, StreamExt, stream};
use nibble::run::EventReader;
use serde_json::json;

use crate::store::Job;
use crate::web::Shared;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const BATCH: usize = 256;

/// Replays from the start or from `Last-Event-ID`, and ends with an `end` event once the job is at rest.
pub async fn events(
    State(app): State<Shared>,
    job: Job,
    headers: HeaderMap,
) -> Sse<impl Stream<Item = Result<Event, axum::Error>>> {
    let offset = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let id = job.id;
    let reader = EventReader::new(app.queue.folder(id).events(), offset.unwrap_or(0));
    let batches = stream::unfold(Some((app, reader)), move |following| async move {
        let (app, mut reader) = following?;
        loop {
            // Asked before reading, so that the last events come before the end.
            let status = app.queue.store.status(id).await.ok()?;
            let records = reader.read(BATCH);
            if !records.is_empty() {
                let events = records
                    .into_iter()
                    .map(|(offset, record)| Event::default().id(offset.to_string()).json_data(record));
                return Some((events.collect(), Some((app, reader))));
            }
            if !status.is_some_and(|status| status.is_active()) {
                return Some((
                    vec![Event::default().event("end").json_data(json!({"event": "end", "status": status}))],
                    None,
                ));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    });
    Sse::new(batches.flat_map(stream::iter)).keep_alive(KeepAlive::default())
}
