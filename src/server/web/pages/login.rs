//! Logging in and out.

use askama::Template;
use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::util::i18n::{Lang, Message};

use super::Page;
use crate::accounts::Login;
use crate::web::{ApiError, Shared, access, form_values, proxy, text_of};
use crate::wording::duration;

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    page: &'a Page,
    name: String,
    error: Option<Message>,
}

/// Sends a stranger to the login page, and from there back.
pub fn lead_to(page: &Page) -> Response {
    if page.is_poll {
        return [("hx-refresh", "true")].into_response();
    }
    let next = form_urlencoded::byte_serialize(page.uri.to_string().as_bytes()).collect::<String>();
    page.respond(Redirect::to(&format!("/login?next={next}")))
}

/// Only to a page of this server.
fn onward(query: Option<&str>) -> Redirect {
    let next = text_of(&form_values(query.unwrap_or_default().as_bytes()), "next");
    let is_own = next.starts_with('/')
        && !next.starts_with("//")
        && next.chars().all(|c| c.is_ascii_graphic() && c != '\\');
    Redirect::to(if is_own { &next } else { "/" })
}

pub fn throttled(seconds: u64, lang: Lang) -> Message {
    msg!("login-throttled", time = duration(seconds as f64, lang))
}

pub async fn show(page: Page, RawQuery(query): RawQuery) -> Response {
    match page.principal {
        Some(_) => page.respond(onward(query.as_deref())),
        None => page.render(&LoginPage { page: &page, name: String::new(), error: None }),
    }
}

pub async fn submit(
    State(app): State<Shared>,
    page: Page,
    request: Parts,
    body: Bytes,
) -> Result<Response, ApiError> {
    let (form, from) = (form_values(&body), proxy::client(&request.headers, &request.extensions));
    let name = text_of(&form, "name");
    let (status, wait, error) =
        match app.accounts.check_password(&name, &text_of(&form, "password"), from).await? {
            Login::Accepted(user) => {
                let cookie = access::session_cookie(
                    Some(&app.accounts.begin_session(&user).await?),
                    &request.headers,
                );
                return Ok(
                    page.respond(([(header::SET_COOKIE, cookie)], onward(request.uri.query())))
                );
            }
            Login::Wrong => (StatusCode::UNAUTHORIZED, None, msg!("login-wrong")),
            Login::Throttled(seconds) => {
                (StatusCode::TOO_MANY_REQUESTS, Some(seconds), throttled(seconds, page.lang))
            }
        };
    let wait = AppendHeaders(wait.map(|seconds| (header::RETRY_AFTER, seconds)));
    Ok((status, wait, page.render(&LoginPage { page: &page, name, error: Some(error) }))
        .into_response())
}

pub async fn log_out(
    State(app): State<Shared>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    if let Some(secret) = access::session(&headers) {
        app.accounts.end_session(&secret).await?;
    }
    Ok(([(header::SET_COOKIE, access::session_cookie(None, &headers))], Redirect::to("/login")))
}
