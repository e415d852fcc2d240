//! Serves the login page, and handles logging in and out.

use askama::Template;
use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::util::i18n::{Lang, Message};

use super::PageContext;
use crate::accounts::Login;
use crate::web::{ApiError, Shared, access, form_values, proxy, text_of};
use crate::wording::duration;

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    page: &'a PageContext,
    name: String,
    error: Option<Message>,
}

/// Redirects an unauthenticated visitor to the login page, which leads back afterwards.
pub fn redirect_to_login(page: &PageContext) -> Response {
    if page.is_poll {
        return [("hx-refresh", "true")].into_response();
    }
    let next = form_urlencoded::byte_serialize(page.uri.to_string().as_bytes()).collect::<String>();
    page.respond(Redirect::to(&format!("/login?next={next}")))
}

/// Redirects to the query's `next` only if that is a path on this server, which prevents an open
/// redirect.
fn redirect_to_next(query: Option<&str>) -> Redirect {
    let next = text_of(&form_values(query.unwrap_or_default().as_bytes()), "next");
    let is_local_path = next.starts_with('/')
        && !next.starts_with("//")
        && next.chars().all(|c| c.is_ascii_graphic() && c != '\\');
    Redirect::to(if is_local_path { &next } else { "/" })
}

pub fn throttled(seconds: u64, lang: Lang) -> Message {
    msg!("login-throttled", time = duration(seconds as f64, lang))
}

pub async fn show(page: PageContext, RawQuery(query): RawQuery) -> Response {
    match page.principal {
        Some(_) => page.respond(redirect_to_next(query.as_deref())),
        None => page.render(&LoginPage { page: &page, name: String::new(), error: None }),
    }
}

pub async fn submit(
    State(app): State<Shared>,
    page: PageContext,
    request: Parts,
    body: Bytes,
) -> Result<Response, ApiError> {
    let form = form_values(&body);
    let client = proxy::client(&request.headers, &request.extensions);
    let name = text_of(&form, "name");
    let login = app.accounts.check_password(&name, &text_of(&form, "password"), client).await?;
    let rejected = |error| page.render(&LoginPage { page: &page, name, error: Some(error) });
    Ok(match login {
        Login::Accepted(user) => {
            let secret = app.accounts.begin_session(&user).await?;
            let cookie = access::session_cookie(Some(&secret), &request.headers);
            page.respond(([(header::SET_COOKIE, cookie)], redirect_to_next(request.uri.query())))
        }
        Login::Wrong => (StatusCode::UNAUTHORIZED, rejected(msg!("login-wrong"))).into_response(),
        Login::Throttled(seconds) => {
            let body = rejected(throttled(seconds, page.lang));
            (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, seconds)], body).into_response()
        }
    })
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
