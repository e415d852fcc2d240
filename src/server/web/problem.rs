//! The HTTP layer's error type. It is rendered last, as problem+json for the API and as a page for
//! people.

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use nibble::msg;
use nibble::util::error::{FieldError, deciding_error};
use nibble::util::i18n::{ErrorKind, Lang, Message};
use schemars::JsonSchema;
use serde::Serialize;

use super::notice::{self, Notice};
use super::pages::{self, PageContext};
use crate::error::ServiceError;

#[derive(Clone)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: Message,
    pub errors: Vec<FieldError>,
}

/// An error, in the form that RFC 9457 defines.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub struct ProblemBody {
    title: String,
    status: u16,
    detail: String,
    /// This names the cause, and is the same in every language.
    code: String,
    /// This lists every field that has an error.
    #[serde(skip_serializing_if = "Vec::is_empty", default)]
    errors: Vec<FieldMessage>,
}

/// This is an error or a warning, with the field that it concerns.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Note")]
pub struct FieldMessage {
    pub field: Option<String>,
    pub message: String,
}

impl FieldMessage {
    pub fn of(error: &FieldError, lang: Lang) -> FieldMessage {
        FieldMessage { field: Some(error.field.clone()), message: error.message.render(lang) }
    }
}

impl ApiError {
    /// `status` is used for a user's mistake. Any other kind of message has a 5xx of its own.
    pub fn new(status: StatusCode, message: Message) -> ApiError {
        let status = match message.kind {
            ErrorKind::UserMistake => status,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        ApiError { status, message, errors: Vec::new() }
    }

    /// Builds a 422 if any of the errors is the user's mistake. Otherwise their cause, such as a
    /// Hub outage, gives the status and the message. Each error stays at its field in both cases.
    pub fn invalid(errors: Vec<FieldError>) -> ApiError {
        let message = match deciding_error(&errors) {
            Some(error) if !error.message.kind.is_user_mistake() => error.message.clone(),
            Some(_) | None => msg!("http-invalid", count = errors.len()),
        };
        ApiError { errors, ..ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message) }
    }

    pub fn at(error: FieldError) -> ApiError {
        ApiError::invalid(vec![error])
    }

    /// Builds the error for a bare status, such as axum and tower answer with by themselves.
    fn from_status(status: StatusCode) -> ApiError {
        let message = match status {
            StatusCode::NOT_FOUND => msg!("http-not-found"),
            StatusCode::METHOD_NOT_ALLOWED => msg!("http-wrong-method"),
            StatusCode::PAYLOAD_TOO_LARGE => msg!("http-too-large"),
            _ if status.is_server_error() => msg!("http-internal"),
            _ => msg!("http-bad-request"),
        };
        ApiError::new(status, message)
    }

    /// Returns the errors' texts, for a page that has no fields to show them at.
    pub fn causes(&self, lang: Lang) -> Vec<String> {
        match &self.errors[..] {
            [] => vec![self.message.render(lang)],
            errors => errors.iter().map(|error| error.message.render(lang)).collect(),
        }
    }

    fn json(&self, lang: Lang) -> Response {
        let body = ProblemBody {
            title: self.status.canonical_reason().unwrap_or_default().to_owned(),
            status: self.status.as_u16(),
            detail: self.message.render(lang),
            code: self.message.key.clone(),
            errors: self.errors.iter().map(|error| FieldMessage::of(error, lang)).collect(),
        };
        ([(header::CONTENT_TYPE, "application/problem+json")], axum::Json(body)).into_response()
    }
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(crate::store::is_disk_full)
        || error.downcast_ref().is_some_and(nibble::io::files::is_disk_full)
        || message_of(error).is_some_and(|message| message.kind == ErrorKind::DiskFull)
}

/// Returns the message of an error that `?` has turned into an `anyhow::Error`, if it had one.
fn message_of(error: &anyhow::Error) -> Option<&Message> {
    error.downcast_ref().or_else(|| Some(&error.downcast_ref::<FieldError>()?.message))
}

impl<E: Into<ServiceError>> From<E> for ApiError {
    fn from(error: E) -> ApiError {
        match error.into() {
            ServiceError::NotFound(message) => ApiError::new(StatusCode::NOT_FOUND, message),
            ServiceError::Forbidden(message) => ApiError::new(StatusCode::FORBIDDEN, message),
            ServiceError::TooLarge(_) => ApiError::new(StatusCode::CONFLICT, msg!("job-too-large")),
            ServiceError::SweepTooLarge { jobs, .. } => ApiError::new(StatusCode::CONFLICT, jobs),
            ServiceError::Invalid(diagnostics) => ApiError::invalid(diagnostics.errors),
            ServiceError::Conflict(message) => ApiError::new(StatusCode::CONFLICT, message),
            ServiceError::Unavailable(message) => {
                ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message)
            }
            ServiceError::Internal(error) if is_disk_full(&error) => {
                ApiError::new(StatusCode::INSUFFICIENT_STORAGE, msg!("http-disk-full"))
            }
            ServiceError::Internal(error) => {
                tracing::error!("{error:#}");
                match message_of(&error).filter(|message| message.kind == ErrorKind::Unavailable) {
                    Some(message) => {
                        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message.clone())
                    }
                    None => ApiError::from_status(StatusCode::INTERNAL_SERVER_ERROR),
                }
            }
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

/// Gives every error its body, except a page that already shows its own.
pub async fn render(page: PageContext, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let for_openai = path.starts_with("/v1/");
    let is_get = request.method().is_safe();
    let for_script =
        for_openai || path.starts_with("/api/") || path == "/metrics" || path.ends_with("/ask");
    // A person who has pressed a button or a download link goes back to that page. The job form
    // is left out, since only the browser's Back button would bring its values back.
    let is_action = !is_get
        && (path == "/storage"
            || path.split('/').nth(2).is_some_and(|id| id.parse::<i64>().is_ok()));
    let is_download = is_get && (path.starts_with("/api/") || path.contains("/exports/"));
    let origin = notice::referring_page(request.headers())
        .filter(|_| (is_action && !path.starts_with("/presets/")) || is_download);
    let mut response = next.run(request).await;
    let status = response.status();
    let is_page = response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    if status.as_u16() < 400 || is_page {
        return response;
    }
    if status == StatusCode::UNAUTHORIZED && is_get && (!for_script || origin.is_some()) {
        return pages::login::redirect_to_login(&page);
    }
    let api_error =
        response.extensions_mut().remove().unwrap_or_else(|| ApiError::from_status(status));
    if let Some(origin) = origin.filter(|_| status != StatusCode::UNAUTHORIZED) {
        return Notice { is_error: true, text: api_error.causes(page.lang).join(" ") }.on(&origin);
    }
    let script_lang = page.lang.with_names();
    let mut rendered = match (for_openai, for_script) {
        (true, _) => {
            axum::Json(super::api::openai::error_body(&api_error, script_lang)).into_response()
        }
        (_, true) => api_error.json(script_lang),
        _ => pages::error(&page, &api_error),
    };
    // OpenAI's clients try again after a 409, and expect a 400 for what is wrong with a request.
    let is_bad_request =
        for_openai && [StatusCode::CONFLICT, StatusCode::UNPROCESSABLE_ENTITY].contains(&status);
    *rendered.status_mut() = if is_bad_request { StatusCode::BAD_REQUEST } else { status };
    for name in [header::ALLOW, header::CONTENT_RANGE] {
        rendered
            .headers_mut()
            .extend(response.headers_mut().remove(&name).map(|value| (name, value)));
    }
    if status == StatusCode::UNAUTHORIZED {
        rendered.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    rendered
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(kind: ErrorKind) -> Message {
        msg!("playground-closed").with_kind(kind)
    }

    #[test]
    fn the_status_follows_the_kind_on_every_path() {
        let statuses =
            [(ErrorKind::Unavailable, 503), (ErrorKind::DiskFull, 507), (ErrorKind::Failed, 500)];
        for (kind, status) in statuses {
            let errors = [
                ServiceError::at("model", message(kind)),
                ServiceError::of_trainer(message(kind)),
                ServiceError::Conflict(message(kind)),
                ServiceError::from(message(kind)),
                ServiceError::from(FieldError::new("model", message(kind))),
            ];
            assert_eq!(errors.map(|error| ApiError::from(error).status.as_u16()), [status; 5]);
        }
    }

    #[test]
    fn a_mistake_beside_an_outage_is_a_422_that_lists_both() {
        let error = ApiError::invalid(vec![
            FieldError::new("model", message(ErrorKind::Unavailable)),
            FieldError::new("epochs", message(ErrorKind::UserMistake)),
        ]);
        assert_eq!((error.status.as_u16(), error.errors.len()), (422, 2));
    }
}
