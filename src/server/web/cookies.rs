//! Reads a request's cookies, and builds cookies with the attributes that all of Nibble's share.

use axum::http::{HeaderMap, header};
use cookie::time::Duration;
use cookie::{Cookie, CookieBuilder, SameSite};

use super::proxy;

/// Returns the value of the first cookie of this name. Another site on the same host may have set
/// cookies that are malformed or not ASCII, and those are skipped.
pub fn get(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter();
    lines
        .flat_map(|line| Cookie::split_parse(String::from_utf8_lossy(line.as_bytes())))
        .flatten()
        .find(|cookie| cookie.name() == name)
        .map(|cookie| cookie.value().to_owned())
}

/// Starts a cookie that is sent only under the server's path prefix. `SameSite=Lax` keeps it off
/// other sites' POST requests, as a second defence against CSRF.
pub fn build<'a>(name: &'a str, value: &'a str, max_age_seconds: i64) -> CookieBuilder<'a> {
    Cookie::build((name, value))
        .path(format!("{}/", proxy::prefix()))
        .max_age(Duration::seconds(max_age_seconds))
        .same_site(SameSite::Lax)
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    #[test]
    fn a_cookie_is_found_among_broken_ones_and_in_any_header_line() {
        let mut headers = HeaderMap::new();
        for line in [&b"language=fr; bare; =x"[..], b"other=\xff; lang=zh-CN; lang=en"] {
            headers.append(header::COOKIE, HeaderValue::from_bytes(line).unwrap());
        }
        assert_eq!(get(&headers, "lang").as_deref(), Some("zh-CN"));
        assert_eq!(get(&headers, "bare"), None);
    }
}
