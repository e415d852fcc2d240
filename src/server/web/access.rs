//! Authenticates each request, and authorizes it for its route.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{Extensions, HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use nibble::msg;

use super::{ApiError, Shared, cookies, header_text, proxy};
use crate::accounts::{Principal, SESSION_SECONDS};
use crate::store::{Credential, Job};

const COOKIE: &str = "nibble_session";

#[derive(Clone, Copy)]
pub enum Access {
    Anyone,
    /// Any account has access. The handler itself checks the owner of anything that is not a job.
    Member,
    /// Only an admin and the owner of the job that `{id}` names have access.
    Owner,
    Admin,
}

#[derive(Clone)]
pub struct Identity {
    /// This is `None` for an unauthenticated visitor, and an error if the database cannot be read.
    pub principal: Result<Option<Principal>, ApiError>,
    pub credential_kind: Option<Credential>,
}

impl Identity {
    /// Returns what [`authenticate`] has found out about a request.
    pub fn of(request: &Request) -> Identity {
        request.extensions().get().cloned().expect("every request is authenticated")
    }
}

pub fn session(headers: &HeaderMap) -> Option<String> {
    cookies::get(headers, COOKIE)
}

/// Returns the session's `Set-Cookie` value. With no secret, it makes the browser forget the
/// session.
pub fn session_cookie(secret: Option<&str>, headers: &HeaderMap) -> String {
    let max_age = secret.map_or(0, |_| SESSION_SECONDS);
    cookies::build(COOKIE, secret.unwrap_or_default(), max_age)
        .http_only(true)
        .secure(proxy::is_https(headers))
        .to_string()
}

/// Returns the request's bearer token, or else its session cookie.
pub fn credential(headers: &HeaderMap) -> Option<(Credential, String)> {
    let bearer = header_text(headers, "authorization").and_then(|value| value.split_once(' '));
    match bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, token)) => Some((Credential::Token, token.trim().to_owned())),
        None => Some((Credential::Session, session(headers)?)),
    }
}

pub fn principal(extensions: &Extensions) -> Option<&Principal> {
    extensions.get::<Identity>()?.principal.as_ref().ok()?.as_ref()
}

pub async fn authenticate(State(app): State<Shared>, mut request: Request, next: Next) -> Response {
    let credential = credential(request.headers());
    let principal = app.accounts.identify(credential.as_ref()).await.map_err(ApiError::from);
    request
        .extensions_mut()
        .insert(Identity { principal, credential_kind: credential.map(|(kind, _)| kind) });
    next.run(request).await
}

impl<S: Sync> FromRequestParts<S> for Principal {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Principal, ApiError> {
        principal(&parts.extensions).cloned().ok_or_else(|| {
            let has_token = parts.extensions.get().is_some_and(|identity: &Identity| {
                identity.credential_kind == Some(Credential::Token)
            });
            ApiError::new(
                StatusCode::UNAUTHORIZED,
                if has_token { msg!("token-refused") } else { msg!("login-needed") },
            )
        })
    }
}

/// Enforces a route's access rule, before the handler reads any of the body.
pub async fn authorize(
    State((app, access)): State<(Shared, Access)>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let (mut parts, body) = request.into_parts();
    match (access, Principal::from_request_parts(&mut parts, &app).await) {
        (Access::Anyone, _) | (Access::Member, Ok(_)) => {}
        (_, Err(unauthenticated)) => return Err(unauthenticated),
        (Access::Owner, Ok(principal)) => {
            principal.must_own(Job::from_request_parts(&mut parts, &app).await?.owner_id)?
        }
        (Access::Admin, Ok(principal)) if principal.is_admin => {}
        (Access::Admin, Ok(_)) => {
            return Err(ApiError::new(StatusCode::FORBIDDEN, msg!("admins-only")));
        }
    }
    Ok(next.run(Request::from_parts(parts, body)).await)
}
