//! Extracts a request body that is one object, sent as JSON, a URL-encoded form or a multipart
//! form.

use axum::body::Bytes;
use axum::extract::{FromRequest, Multipart, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use nibble::msg;
use nibble::params::Values;

use crate::web::{ApiError, add_form_value, form_values};

pub struct JsonOrForm(pub Values);

impl<S: Send + Sync> FromRequest<S> for JsonOrForm {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<JsonOrForm, Response> {
        let kind = request
            .headers()
            .get(header::CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        let says_json = kind.contains("json");
        if kind.starts_with("multipart/") {
            let form = Multipart::from_request(request, state)
                .await
                .map_err(IntoResponse::into_response)?;
            return read_multipart(form).await.map(JsonOrForm).map_err(IntoResponse::into_response);
        }
        let bytes =
            Bytes::from_request(request, state).await.map_err(IntoResponse::into_response)?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        // `curl -d` sends JSON with a form's content type.
        if !says_json && !bytes.starts_with(b"{") {
            return Ok(JsonOrForm(form_values(bytes)));
        }
        serde_json::from_slice(bytes).map(JsonOrForm).map_err(|error| {
            let detail = nibble::util::i18n::excerpt(&error.to_string());
            ApiError::new(StatusCode::BAD_REQUEST, msg!("http-bad-json", detail = detail))
                .into_response()
        })
    }
}

async fn read_multipart(
    mut form: Multipart,
) -> Result<Values, axum::extract::multipart::MultipartError> {
    let mut values = Values::new();
    while let Some(field) = form.next_field().await? {
        let name = field.name().unwrap_or_default().to_owned();
        add_form_value(&mut values, &name, &field.text().await?);
    }
    Ok(values)
}
