//! Protects against cross-site request forgery (CSRF). It needs no token, since it checks the
//! `Sec-Fetch-Site` and `Origin` headers of every request that can change something.

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use nibble::msg;

use super::access::Identity;
use super::{ApiError, proxy};
use crate::store::Credential;

/// Refuses a state-changing request that another site has made a browser send.
pub async fn check_csrf(request: Request, next: Next) -> Result<Response, ApiError> {
    let Identity { principal, credential_kind } = Identity::of(&request);
    let is_logged_in = principal?.is_some_and(|principal| principal.name.is_some());
    // A browser adds the cookie by itself, so a request that relies on it must show where it came
    // from. A script's request need not.
    let relies_on_cookie = credential_kind == Some(Credential::Session) && is_logged_in;
    let is_trusted = is_same_origin(request.headers()).unwrap_or(!relies_on_cookie);
    if !request.method().is_safe() && !is_trusted {
        return Err(ApiError::new(StatusCode::FORBIDDEN, msg!("http-cross-site")));
    }
    Ok(next.run(request).await)
}

/// Returns `None` if the request does not say where it came from. No page can set these headers,
/// and browsers send at least one of them with a POST.
fn is_same_origin(headers: &HeaderMap) -> Option<bool> {
    let by_site = headers.get("sec-fetch-site").map(|site| site == "same-origin" || site == "none");
    let is_own = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, host)| host == proxy::host(headers))
    };
    by_site.or_else(|| Some(headers.get(header::ORIGIN)?.to_str().is_ok_and(is_own)))
}
