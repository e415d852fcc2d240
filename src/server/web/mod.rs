//! HTTP: the pages, and the API under `/api/v1`.

mod api;
mod assets;
mod guard;
mod language;
mod pages;
mod problem;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::routing::get;
use axum::{Router, middleware};
use nibble::params::{self, Values};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::compression::CompressionLayer;
use tower_http::compression::predicate::{DefaultPredicate, NotForContentType, Predicate};

use crate::queue::{Queue, Refusal};
use crate::store::Job;
use crate::uploads::Uploads;
use problem::Problem;

const API: &str = "/api/v1";

pub struct App {
    pub queue: Arc<Queue>,
    pub uploads: Uploads,
}

type Shared = Arc<App>;

pub fn router(app: Shared) -> Router {
    // Weights do not compress.
    let compressible = DefaultPredicate::new()
        .and(NotForContentType::const_new("application/zip"))
        .and(NotForContentType::const_new("application/octet-stream"));
    pages::routes()
        .nest(API, api::routes())
        .route("/static/{*path}", get(assets::serve))
        .route("/healthz", get(async || "ok\n"))
        .layer(CatchPanicLayer::new())
        .layer(middleware::from_fn(guard::check))
        .layer(middleware::from_fn(problem::render))
        .layer(middleware::map_response(guard::add_headers))
        .layer(CompressionLayer::new().compress_when(compressible))
        .with_state(app)
}

/// The job that the route's `{id}` names.
impl FromRequestParts<Shared> for Job {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Result<Job, Problem> {
        let segments = Path::<std::collections::HashMap<String, String>>::from_request_parts(parts, app).await;
        let id = segments.ok().and_then(|segments| segments.get("id")?.parse().ok());
        Ok(app.queue.job(id.ok_or(Refusal::NoSuchJob)?).await?)
    }
}

/// A query string or a form's body. A repeated name adds to a list parameter, and replaces any other value.
fn form_values(encoded: &[u8]) -> Values {
    let mut values = Values::new();
    form_urlencoded::parse(encoded).for_each(|(name, value)| add_form_value(&mut values, &name, &value));
    values
}

fn add_form_value(values: &mut Values, name: &str, value: &str) {
    let earlier = values.get(name).filter(|_| params::field(name).is_some_and(|field| field.is_list));
    let joined = earlier.map_or(value.to_owned(), |earlier| format!("{},{value}", params::plain(earlier)));
    values.insert(name.to_owned(), joined.into());
}
