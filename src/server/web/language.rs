//! Chooses a visitor's language from `?lang=`, then the cookie, then `Accept-Language`.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri, header};
use nibble::util::i18n::Lang;

use super::cookies;

const COOKIE: &str = "lang";
const COOKIE_SECONDS: i64 = 365 * 86_400;

pub struct Language(pub Lang);

impl<S: Sync> FromRequestParts<S> for Language {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Language, Infallible> {
        Ok(Language(of(&parts.uri, &parts.headers)))
    }
}

pub fn of(uri: &Uri, headers: &HeaderMap) -> Lang {
    let header = |name| {
        headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes())).unwrap_or_default()
    };
    let remembered = || Lang::parse(&cookies::get(headers, COOKIE)?);
    asked_for(uri)
        .or_else(remembered)
        .or_else(|| preferred(&header(header::ACCEPT_LANGUAGE)))
        .unwrap_or(Lang::EN)
}

pub fn asked_for(uri: &Uri) -> Option<Lang> {
    Lang::parse(super::form_values(uri.query()?.as_bytes()).get("lang")?.as_str()?)
}

/// Returns the `Set-Cookie` value that remembers a language.
pub fn cookie(lang: Lang) -> String {
    cookies::build(COOKIE, lang.tag(), COOKIE_SECONDS).to_string()
}

fn preferred(accept_language: &str) -> Option<Lang> {
    let weighted = accept_language.split(',').filter_map(|entry| {
        let (tag, weight) = entry.split_once(';').unwrap_or((entry, "q=1"));
        Some((Lang::parse(tag)?, weight.trim().strip_prefix("q=")?.parse::<f32>().ok()?))
    });
    // The order is reversed because `max_by` returns the last of equal maxima.
    weighted
        .rev()
        .filter(|(_, weight)| *weight > 0.0)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(lang, _)| lang)
}
