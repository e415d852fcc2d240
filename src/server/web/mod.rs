//! The HTTP server, which serves the pages and the API under `/api/v1`.

mod access;
mod api;
mod assets;
mod connections;
mod cookies;
mod csrf;
pub mod health;
mod language;
mod loopback;
mod monitor;
mod notice;
mod pages;
mod problem;
mod proxy;
mod request_limits;
mod routes;
mod security_headers;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::{ServiceExt, middleware};
use nibble::params::{self, Values};
use tokio::net::TcpListener;
use tower::util::MapRequest;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::compression::predicate::{DefaultPredicate, NotForContentType, Predicate};
use tower_http::compression::{CompressionLayer, CompressionLevel};

use crate::accounts::Accounts;
use crate::curves;
use crate::error::ServiceError;
use crate::gauges::GpuMonitor;
use crate::queue::Queue;
use crate::store::Job;
use crate::uploads::Uploads;
use connections::{LimitedListener, Peer};
pub use pages::form::reward_trial::TryRewards;
pub use pages::preview::{GuessTask, RenderPreview};
use problem::ApiError;
pub use proxy::{prefix, set_prefix};
use request_limits::RequestLimits;
pub use routes::route_names;

const API: &str = "/api/v1";

pub struct App {
    queue: Arc<Queue>,
    accounts: Accounts,
    uploads: Uploads,
    gpus: GpuMonitor,
    request_metrics: monitor::RequestMetrics,
    curves: curves::Cache,
    limits: RequestLimits,
}

type Shared = Arc<App>;

impl App {
    /// A client that neither sends nor reads for `client_timeout` is disconnected.
    pub fn new(queue: Arc<Queue>, client_timeout: Duration) -> anyhow::Result<App> {
        Ok(App {
            accounts: Accounts::new(queue.store.clone()),
            uploads: Uploads::open(queue.data_dir.join("datasets")),
            gpus: GpuMonitor::default(),
            request_metrics: monitor::RequestMetrics::new()?,
            curves: curves::Cache::default(),
            limits: RequestLimits::new(connections::reserve_descriptors()?, client_timeout),
            queue,
        })
    }
}

pub async fn serve(listener: TcpListener, app: App) -> std::io::Result<()> {
    let listener =
        LimitedListener::new(listener, app.limits.max_connections, app.limits.client_timeout);
    let app = Arc::new(app);
    // Weights do not compress.
    let compressible = DefaultPredicate::new()
        .and(NotForContentType::const_new("application/zip"))
        .and(NotForContentType::const_new("application/octet-stream"));
    // A request passes through these layers from the last to the first.
    let router = routes::router(&app)
        .layer(CatchPanicLayer::new())
        .layer(middleware::from_fn_with_state(Arc::clone(&app), request_limits::enforce))
        .layer(middleware::from_fn(csrf::check_csrf))
        .layer(middleware::from_fn(loopback::require_without_accounts))
        .layer(middleware::from_fn(problem::render))
        .layer(middleware::from_fn_with_state(Arc::clone(&app), monitor::record))
        .layer(middleware::from_fn_with_state(Arc::clone(&app), access::authenticate))
        .layer(middleware::map_response(security_headers::add))
        .layer(middleware::map_response(proxy::add_prefix))
        .layer(
            CompressionLayer::new()
                .quality(CompressionLevel::Precise(3))
                .compress_when(compressible),
        )
        .with_state(app);
    let service = ServiceExt::<Request>::into_make_service_with_connect_info::<Peer>(
        MapRequest::new(router, proxy::strip_prefix),
    );
    axum::serve(listener, service).await
}

/// Returns the number that the route's `{id}` holds.
async fn path_id(parts: &mut Parts) -> Option<i64> {
    let segments =
        Path::<std::collections::HashMap<String, String>>::from_request_parts(parts, &()).await;
    segments.ok()?.get("id")?.parse().ok()
}

/// Extracts the job that the route's `{id}` names.
impl FromRequestParts<Shared> for Job {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Result<Job, ApiError> {
        Ok(app.queue.job(path_id(parts).await.ok_or_else(ServiceError::no_such_job)?).await?)
    }
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Returns a value of a form or a query as text, which is empty if it was not given.
fn text_of(values: &Values, name: &str) -> String {
    values.get(name).map(params::plain).unwrap_or_default()
}

/// Parses a query string or a form's body. A repeated name adds to a list or a repeatable parameter, and replaces
/// any other value.
fn form_values(encoded: &[u8]) -> Values {
    let mut values = Values::new();
    form_urlencoded::parse(encoded)
        .for_each(|(name, value)| add_form_value(&mut values, &name, &value));
    values
}

fn add_form_value(values: &mut Values, name: &str, value: &str) {
    let joined = match values.get(name).zip(params::form_field(name)) {
        Some((earlier, field)) if field.is_list => {
            format!("{},{value}", params::plain(earlier)).into()
        }
        Some((earlier, field)) if field.is_repeatable => {
            [params::Field::items(earlier), vec![value.into()]].concat().into()
        }
        _ => value.into(),
    };
    values.insert(name.to_owned(), joined);
}
