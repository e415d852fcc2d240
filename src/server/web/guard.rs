//! Keeps other web sites from using a server that has no login.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use nibble::i18n::excerpt;
use nibble::msg;

use super::Problem;

const POLICY: &str =
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

pub async fn check(request: Request, next: Next) -> Result<Response, Problem> {
    admit(&request)?;
    Ok(next.run(request).await)
}

fn admit(request: &Request) -> Result<(), Problem> {
    let header = |name: &str| request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    // A site can point its own name at 127.0.0.1, but the browser then still sends that name.
    let host = header("host").unwrap_or_default();
    if !is_loopback(&host) {
        return Err(Problem::new(StatusCode::FORBIDDEN, msg!("http-foreign-host", host = excerpt(&host))));
    }
    // Scripts send neither header; browsers send at least one.
    let other_site = header("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    let other_origin =
        header("origin").is_some_and(|origin| origin.split_once("://").is_none_or(|(_, rest)| rest != host));
    if !request.method().is_safe() && (other_site || other_origin) {
        return Err(Problem::new(StatusCode::FORBIDDEN, msg!("http-cross-site")));
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

pub async fn add_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-cache"));
    response
}
