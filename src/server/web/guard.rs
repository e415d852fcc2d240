//! Keeps other web sites from using a visitor's browser, and other machines from a server that has
//! no accounts.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use nibble::msg;
use nibble::util::i18n::excerpt;

use super::access::Identity;
use super::{ApiError, header_text, proxy};
use crate::store::Credential;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

pub async fn check(request: Request, next: Next) -> Result<Response, ApiError> {
    admit(&request)?;
    Ok(next.run(request).await)
}

fn admit(request: &Request) -> Result<(), ApiError> {
    let (headers, refused) =
        (request.headers(), |message| Err(ApiError::new(StatusCode::FORBIDDEN, message)));
    let Identity { principal, offered } =
        request.extensions().get().cloned().expect("every request is identified");
    let principal = principal?;
    let has_no_accounts = principal.as_ref().is_some_and(|principal| principal.name.is_none());
    if has_no_accounts {
        // A site can point its own name at 127.0.0.1, but the browser then still sends that name.
        let host = header_text(headers, "host").unwrap_or_default();
        if !is_loopback(host) {
            return refused(msg!("http-foreign-host", host = excerpt(host)));
        }
        if !proxy::client(headers, request.extensions()).is_loopback() {
            return refused(msg!("http-proxied"));
        }
    }
    // A browser adds the cookie by itself, so such a request must show where it came from. A
    // script's need not.
    let rides_on_cookie =
        offered == Some(Credential::Session) && principal.is_some() && !has_no_accounts;
    if !request.method().is_safe() && !is_from_own_page(headers).unwrap_or(!rides_on_cookie) {
        return refused(msg!("http-cross-site"));
    }
    Ok(())
}

/// `None` if the request does not say. No page can set these headers, and browsers send at least
/// one with a POST.
fn is_from_own_page(headers: &HeaderMap) -> Option<bool> {
    let by_site = headers.get("sec-fetch-site").map(|site| site == "same-origin" || site == "none");
    let is_own = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, host)| host == proxy::host(headers))
    };
    by_site.or_else(|| Some(headers.get(header::ORIGIN)?.to_str().is_ok_and(is_own)))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

pub async fn add_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("private, no-cache"));
    response
}
