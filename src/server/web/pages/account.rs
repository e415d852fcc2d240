//! Serves the page where users change their own password and manage their API tokens.

use askama::Template;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use nibble::msg;
use nibble::params::Values;

use super::{PageContext, login};
use crate::accounts::{Login, Principal};
use crate::error::ServiceError;
use crate::store::Token;
use crate::web::{ApiError, App, Shared, access, form_values, proxy, text_of};

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage<'a> {
    page: &'a PageContext,
    tokens: Vec<Token>,
    flash: Flash,
}

/// The outcome of the last action, which the page shows once.
#[derive(Default)]
struct Flash {
    token: Option<String>,
    done: Option<String>,
    errors: Vec<String>,
}

async fn render(
    app: &App,
    page: &PageContext,
    principal: &Principal,
    flash: Flash,
) -> Result<Response, ApiError> {
    if principal.name.is_none() {
        return Ok(page.respond(Redirect::to("/admin")));
    }
    let mut tokens = app.queue.store.tokens().await?;
    tokens.retain(|token| token.user_id == principal.id);
    Ok(([(header::CACHE_CONTROL, "no-store")], page.render(&AccountPage { page, tokens, flash }))
        .into_response())
}

pub async fn show(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
) -> Result<Response, ApiError> {
    render(&app, &page, &principal, Flash::default()).await
}

/// Changes the password, which ends all of the user's sessions. Returns the cookie of a new one.
async fn change_password(
    app: &App,
    page: &PageContext,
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

async fn apply_action(
    app: &App,
    page: &PageContext,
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
            render(app, page, principal, Flash { token: Some(token), ..Flash::default() }).await
        }
        "revoke" => {
            app.accounts
                .revoke_token(text_of(form, "token").parse().unwrap_or_default(), principal)
                .await?;
            Ok(Redirect::to("/account").into_response())
        }
        "password" => {
            let cookie = change_password(app, page, name, request, form).await?;
            let flash = Flash { done: Some(page.t("password-changed")), ..Flash::default() };
            Ok(([(header::SET_COOKIE, cookie)], render(app, page, principal, flash).await?)
                .into_response())
        }
        _ => Err(ApiError::new(StatusCode::BAD_REQUEST, msg!("http-bad-request"))),
    }
}

pub async fn change(
    State(app): State<Shared>,
    page: PageContext,
    principal: Principal,
    request: Parts,
    body: Bytes,
) -> Result<Response, ApiError> {
    match apply_action(&app, &page, &principal, &request, &form_values(&body)).await {
        Ok(response) => Ok(response),
        Err(error) => {
            let flash = Flash { errors: error.causes(page.lang), ..Flash::default() };
            Ok((error.status, render(&app, &page, &principal, flash).await?).into_response())
        }
    }
}
