//! Carries the outcome of a page's action to the page that the browser shows next, in a short-lived
//! cookie.

use axum::http::{HeaderMap, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::{API, cookies, header_text, proxy};

const COOKIE: &str = "nibble_notice";
const COOKIE_SECONDS: i64 = 60;
/// A browser drops a cookie of more than 4 KiB.
const MAX_TEXT_BYTES: usize = 2800;

pub struct Notice {
    pub is_error: bool,
    pub text: String,
}

impl Notice {
    /// Returns the notice that an earlier response has left for this request.
    pub fn of(headers: &HeaderMap) -> Option<Notice> {
        let value = cookies::get(headers, COOKIE)?;
        let (is_error, encoded) = value.split_once('.')?;
        let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()?;
        Some(Notice { is_error: is_error.parse().ok()?, text })
    }

    /// Redirects to a page, which will show the notice once.
    pub fn on(self, path: &str) -> Response {
        let text = &self.text[..self.text.floor_char_boundary(MAX_TEXT_BYTES)];
        let value = format!("{}.{}", self.is_error, BASE64_URL_SAFE_NO_PAD.encode(text));
        let cookie = cookies::build(COOKIE, &value, COOKIE_SECONDS).http_only(true).to_string();
        ([(header::SET_COOKIE, cookie)], Redirect::to(path)).into_response()
    }
}

/// Returns the `Set-Cookie` value that removes a notice which has been shown.
pub fn removal_cookie() -> String {
    cookies::build(COOKIE, "", 0).to_string()
}

/// Returns the path of this server's page on which a person has pressed a button or followed a link.
/// A script's request has none.
pub fn referring_page(headers: &HeaderMap) -> Option<String> {
    header_text(headers, "accept").filter(|accepted| accepted.starts_with("text/html"))?;
    let referrer: Uri = header_text(headers, "referer")?.parse().ok()?;
    let path = referrer.path_and_query()?.as_str().strip_prefix(proxy::prefix())?;
    // A browser would take a path that starts with two slashes for another host.
    let is_page =
        path.starts_with('/') && !path[1..].starts_with(['/', '\\']) && !path.starts_with(API);
    (is_page && referrer.authority()?.as_str() == proxy::host(headers)).then(|| path.to_owned())
}
