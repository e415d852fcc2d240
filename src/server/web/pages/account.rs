//! A user's own password and tokens.

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::params::Values;

use super::{Page, login};
use crate::accounts::{Login, Principal};
use crate::error::ServiceError;
use crate::store::Token;
use crate::web::{ApiError, App, Shared, access, form_values, proxy, text_of};

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage<'a> {
    page: &'a Page,
    tokens: Vec<Token>,
    news: News,
}

/// What the last action came to.
#[derive(Default)]
struct News {
    token: Option<String>,
    done: Option<String>,
    errors: Vec<String>,
}

async fn render(
    app: &App,
    page: &Page,
    principal: &Principal,
    news: News,
) -> Result<Response, ApiError> {
    if principal.name.is_none() {
        return Ok(page.respond(Redirect::to("/admin")));
    }
    let mut tokens = app.queue.store.tokens().await?;
    tokens.retain(|token| token.user_id == principal.id);
    Ok(([(header::CACHE_CONTROL, "no-store")], page.render(&AccountPage { page, tokens, news }))
        .into_response())
}

pub async fn show(
    State(app): State<Shared>,
    page: Page,
    principal: Principal,
) -> Result<Response, ApiError> {
    render(&app, &page, &principal, News::default()).await
}

/// The cookie of a new session, since the change ends all the old ones.
async fn change_password(
    app: &App,
    page: &Page,
    name: &str,
    request: &Parts,
    form: &Values,
) -> Result<String, ApiError> {
    let [current, new, again] = ["current", "password", "again"].map(|field| text_of(form, field));
    if new != again {
        return Err(ServiceError::at("password", msg!("password-mismatch")).into());
    }
    match app
        .accounts
        .check_password(name, &current, proxy::client(&request.headers, &request.extensions))
        .await?
    {
        Login::Accepted(user) => app.accounts.set_password(&user, &new).await?,
        Login::Wrong => return Err(ServiceError::at("current", msg!("password-wrong")).into()),
        Login::Throttled(seconds) => {
            return Err(ApiError::new(
                StatusCode::TOO_MANY_REQUESTS,
                login::throttled(seconds, page.lang),
            ));
        }
    }
    let secret = app.accounts.begin_session(&app.accounts.user(name).await?).await?;
    Ok(access::session_cookie(Some(&secret), &request.headers))
}

async fn act(
    app: &App,
    page: &Page,
    principal: &Principal,
    request: &Parts,
    form: &Values,
) -> Result<Response, ApiError> {
    let name = principal.name.as_deref().unwrap_or_default();
    match text_of(form, "action").as_str() {
        "token" => {
            let token = app
                .accounts
                .create_token(&app.accounts.user(name).await?, &text_of(form, "label"))
                .await?;
            render(app, page, principal, News { token: Some(token), ..News::default() }).await
        }
        "revoke" => {
            app.accounts
                .revoke_token(text_of(form, "token").parse().unwrap_or_default(), principal)
                .await?;
            Ok(Redirect::to("/account").into_response())
        }
        "password" => {
            let cookie = change_password(app, page, name, request, form).await?;
            let news = News { done: Some(page.t("password-changed")), ..News::default() };
            Ok(([(header::SET_COOKIE, cookie)], render(app, page, principal, news).await?)
                .into_response())
        }
        _ => Err(ApiError::new(StatusCode::BAD_REQUEST, msg!("http-bad-request"))),
    }
}

pub async fn change(
    State(app): State<Shared>,
    page: Page,
    principal: Principal,
    request: Parts,
    body: Bytes,
) -> Result<Response, ApiError> {
    match act(&app, &page, &principal, &request, &form_values(&body)).await {
        Ok(response) => Ok(response),
        Err(problem) => {
            let news = News { errors: problem.causes(page.lang), ..News::default() };
            Ok((problem.status, render(&app, &page, &principal, news).await?).into_response())
        }
    }
}
