//! Supports a reverse proxy, which changes the path, the client's address and the public host name.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::OnceLock;

use axum::extract::{ConnectInfo, Request};
use axum::http::{Extensions, HeaderMap, header};
use axum::response::Response;
use nibble::msg;
use nibble::util::i18n::Message;

use super::connections::Peer;
use super::header_text;

static PREFIX: OnceLock<String> = OnceLock::new();

/// Returns the path prefix, which is empty or a path such as `/nibble`. Every URL that Nibble gives
/// out starts with it.
pub fn prefix() -> &'static str {
    PREFIX.get().map_or("", String::as_str)
}

pub fn set_prefix(typed: &str) -> Result<(), Message> {
    let parts = Vec::from_iter(typed.split('/').filter(|part| !part.is_empty()));
    let is_plain = |part: &&str| {
        !part.starts_with('.')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~".contains(c))
    };
    if !parts.iter().all(is_plain) {
        return Err(msg!("serve-bad-prefix", prefix = typed));
    }
    PREFIX.get_or_init(|| parts.iter().map(|part| format!("/{part}")).collect());
    Ok(())
}

/// Removes the prefix from a request's path, unless a proxy has done so already.
pub fn strip_prefix(mut request: Request) -> Request {
    let whole = request.uri().path_and_query().map_or("", |target| target.as_str());
    let rest =
        whole.strip_prefix(prefix()).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']));
    if let Some(Ok(uri)) =
        rest.map(|rest| format!("/{}", rest.strip_prefix('/').unwrap_or(rest)).parse())
    {
        *request.uri_mut() = uri;
    }
    request
}

/// Adds the prefix to a `Location` header, so that no handler has to.
pub async fn add_prefix(mut response: Response) -> Response {
    if let Some(Ok(location)) = header_text(response.headers(), "location")
        .map(|path| format!("{}{path}", prefix()).parse())
    {
        response.headers_mut().insert(header::LOCATION, location);
    }
    response
}

/// Returns the client's IP address. `X-Forwarded-For` is trusted only from a proxy on this machine,
/// and only for the hop that the proxy saw itself.
pub fn client(headers: &HeaderMap, extensions: &Extensions) -> IpAddr {
    let peer = extensions.get::<ConnectInfo<Peer>>();
    let peer = peer.map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.address.ip().to_canonical());
    let forwarded = || {
        headers
            .get_all("x-forwarded-for")
            .iter()
            .next_back()?
            .to_str()
            .ok()?
            .rsplit(',')
            .next()?
            .trim()
            .parse()
            .ok()
    };
    forwarded().filter(|_| peer.is_loopback()).unwrap_or(peer)
}

/// Returns the host name and port that the browser used.
pub fn host(headers: &HeaderMap) -> &str {
    header_text(headers, "x-forwarded-host").or(header_text(headers, "host")).unwrap_or_default()
}

pub fn is_https(headers: &HeaderMap) -> bool {
    ["x-forwarded-proto", "origin"]
        .iter()
        .any(|name| header_text(headers, name).is_some_and(|value| value.starts_with("https")))
}

/// Returns the server's public URL, with the prefix and without a trailing slash.
pub fn base_url(headers: &HeaderMap) -> String {
    format!("{}://{}{}", if is_https(headers) { "https" } else { "http" }, host(headers), prefix())
}
