//! Keeps other machines away from a server that has no accounts, also through DNS rebinding.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;
use nibble::msg;
use nibble::util::i18n::excerpt;

use super::access::Identity;
use super::{ApiError, header_text, proxy};

/// While there are no accounts, refuses a request whose `Host` or client is not on loopback.
pub async fn require_without_accounts(request: Request, next: Next) -> Result<Response, ApiError> {
    let principal = Identity::of(&request).principal?;
    let has_no_accounts = principal.is_some_and(|principal| principal.name.is_none());
    if has_no_accounts {
        // A site can point its own name at 127.0.0.1, but the browser then still sends that name.
        let host = header_text(request.headers(), "host").unwrap_or_default();
        if !is_loopback(host) {
            let message = msg!("http-foreign-host", host = excerpt(host));
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        }
        if !proxy::client(request.headers(), request.extensions()).is_loopback() {
            return Err(ApiError::new(StatusCode::FORBIDDEN, msg!("http-proxied")));
        }
    }
    Ok(next.run(request).await)
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
