//! Limits how many requests each user has open, and how long a request's body may stall.

use std::io;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use nibble::msg;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connections::Peer;
use super::{ApiError, Shared, access, header_text};
use crate::accounts::{Principal, Shares};

const MAX_REQUESTS_PER_USER: usize = 512;
/// A transfer holds open files or a large buffer besides its socket. Further ones wait their turn.
const MAX_ACTIVE_TRANSFERS_PER_USER: usize = 32;
/// A request is a transfer if it is a multipart form, or if its body may be larger than this.
const SMALL_BODY_BYTES: u64 = 2 << 20;

pub struct RequestLimits {
    pub max_connections: usize,
    pub client_timeout: Duration,
    requests: Shares,
    /// These count the transfers that wait too.
    transfers: Shares,
    active_transfers: Shares,
}

impl RequestLimits {
    pub fn new(max_connections: usize, client_timeout: Duration) -> RequestLimits {
        let requests = (max_connections / 4).clamp(2, MAX_REQUESTS_PER_USER);
        RequestLimits {
            max_connections,
            client_timeout,
            requests: Shares::new(requests),
            // A user whose transfers have all stalled can still open pages.
            transfers: Shares::new(requests / 2),
            active_transfers: Shares::new((requests / 2).min(MAX_ACTIVE_TRANSFERS_PER_USER)),
        }
    }

    fn begin_request(&self, user: &Principal) -> Result<OwnedSemaphorePermit, ApiError> {
        self.requests.try_acquire(user).ok_or_else(|| {
            let message = msg!("limit-requests", limit = self.requests.per_user);
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
        })
    }

    /// Waits for the transfer's turn, which lasts until the permits are dropped.
    pub async fn begin_transfer(
        &self,
        user: &Principal,
    ) -> Result<[OwnedSemaphorePermit; 2], ApiError> {
        let admitted = self.transfers.try_acquire(user).ok_or_else(|| {
            let message = msg!("limit-transfers", limit = self.transfers.per_user);
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
        })?;
        Ok([admitted, self.active_transfers.acquire(user).await])
    }
}

/// Makes a body fail, and cancels `stalled`, if it is asked for more and none comes within `limit`.
fn with_timeout(body: Body, limit: Duration, stalled: CancellationToken) -> Body {
    let chunks =
        stream::try_unfold((body.into_data_stream(), stalled), move |mut state| async move {
            let Ok(chunk) = timeout(limit, state.0.next()).await else {
                state.1.cancel();
                return Err(axum::Error::new(io::Error::from(io::ErrorKind::TimedOut)));
            };
            Ok(chunk.transpose()?.map(|chunk| (chunk, state)))
        });
    Body::from_stream(chunks.fuse())
}

/// Keeps `guard` until a streamed body has been sent. Any other body is in memory already.
pub fn holding(body: Body, guard: impl Send + 'static) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    Body::from_stream(body.into_data_stream().inspect(move |_| {
        let _held = &guard;
    }))
}

/// Counts a request against its user's limits until its response has been sent.
///
/// An anonymous request has no user to count against. Its connection stays idle, and so can be
/// closed whenever the server needs the room.
pub async fn enforce(
    State(app): State<Shared>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let Some(user) = access::principal(request.extensions()) else {
        return Ok(next.run(request).await);
    };
    let limits = &app.limits;
    let open = (limits.begin_request(user)?, peer.begin_request());
    let is_transfer = request.body().size_hint().upper().is_none_or(|size| size > SMALL_BODY_BYTES)
        || header_text(request.headers(), "content-type")
            .is_some_and(|kind| kind.starts_with("multipart/"));
    let _transfer = if is_transfer { Some(limits.begin_transfer(user).await?) } else { None };

    let stalled = CancellationToken::new();
    let request = request.map(|body| with_timeout(body, limits.client_timeout, stalled.clone()));
    let response = next.run(request).await;
    if stalled.is_cancelled() {
        let message = msg!("request-stalled", limit = limits.client_timeout.as_secs());
        return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message));
    }
    Ok(response.map(|body| holding(body, open)))
}
