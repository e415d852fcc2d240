//! Logs and counts requests, and serves `/metrics` for Prometheus.

use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder,
};

use super::{ApiError, Shared, access, proxy};
use crate::gauges::{self, Usage};
use crate::store::Status;

const GPU_TIMEOUT: Duration = Duration::from_secs(3);
const LATENCY_BUCKETS: [f64; 7] = [0.005, 0.025, 0.05, 0.25, 1.0, 5.0, 30.0];

pub struct RequestMetrics {
    requests: IntCounterVec,
    seconds: HistogramVec,
}

impl RequestMetrics {
    pub fn new() -> prometheus::Result<RequestMetrics> {
        let requests = Opts::new("nibble_http_requests_total", "Requests answered");
        let seconds =
            HistogramOpts::new("nibble_http_request_seconds", "Time until the answer's head");
        Ok(RequestMetrics {
            requests: IntCounterVec::new(requests, &["method", "route", "status"])?,
            seconds: HistogramVec::new(seconds.buckets(LATENCY_BUCKETS.into()), &["route"])?,
        })
    }
}

/// Logs and counts a request. Its query and headers are not logged, since they may hold a secret.
/// An open page's polling is not logged either.
pub async fn record(State(app): State<Shared>, request: Request, next: Next) -> Response {
    let started = Instant::now();
    let extensions = request.extensions();
    let method = request.method().clone();
    let path = request.uri().path().to_owned();
    let route = extensions.get::<MatchedPath>().map_or("none", MatchedPath::as_str).to_owned();
    let user = access::principal(extensions)
        .and_then(|principal| principal.name.clone())
        .unwrap_or_else(|| "-".to_owned());
    let client = proxy::client(request.headers(), extensions);
    let is_refresh = method == Method::GET
        && (request.headers().contains_key("hx-request") || route.ends_with("/chart"));

    let response = next.run(request).await;
    let status = response.status();
    let seconds = started.elapsed().as_secs_f64();
    // A client may make up any method, and each label takes memory for good.
    let is_usual =
        [Method::GET, Method::POST, Method::PATCH, Method::DELETE, Method::HEAD].contains(&method);
    app.request_metrics
        .requests
        .with_label_values(&[
            if is_usual { method.as_str() } else { "other" },
            &route,
            status.as_str(),
        ])
        .inc();
    app.request_metrics.seconds.with_label_values(&[&route]).observe(seconds);
    if !(is_refresh && status.is_success()) {
        tracing::info!(
            "{client} {user} {method} {} {} {:.1} ms",
            path.escape_debug(),
            status.as_str(),
            seconds * 1e3
        );
    }
    response
}

pub async fn metrics(State(app): State<Shared>) -> Result<impl IntoResponse, ApiError> {
    let registry = Registry::new();
    let queue = &app.queue;
    registry.register(Box::new(app.request_metrics.requests.clone()))?;
    registry.register(Box::new(app.request_metrics.seconds.clone()))?;
    let gauge = |name: &str, help: &str, label: &str, values: Vec<(String, f64)>| {
        let gauge = GaugeVec::new(Opts::new(name, help).namespace("nibble"), &[label])?;
        values.iter().for_each(|(label, value)| gauge.with_label_values(&[label]).set(*value));
        registry.register(Box::new(gauge))
    };

    let counts = queue.store.counts().await?;
    let count = |status| {
        counts
            .iter()
            .find(|(counted, _)| *counted == status)
            .map_or(0.0, |(_, count)| *count as f64)
    };
    gauge(
        "jobs",
        "Jobs stored",
        "status",
        Status::ALL.map(|status| (status.name(), count(status))).into(),
    )?;
    let slots = queue
        .known_slots()
        .into_iter()
        .flat_map(|slots| [("cpu", slots.cpu), ("gpu", slots.gpus.len())]);
    gauge(
        "slots",
        "Jobs that can run at once",
        "device",
        slots.map(|(kind, count)| (kind.into(), count as f64)).collect(),
    )?;

    let gpus = app.gpus.read(GPU_TIMEOUT).await;
    let busy = gpus
        .iter()
        .filter_map(|gpu| Some((gpu.index.to_string(), f64::from(gpu.busy_percent?) / 100.0)));
    gauge("gpu_busy_ratio", "Share of the time that a GPU computes", "gpu", busy.collect())?;
    let host = [
        ("memory".to_owned(), gauges::memory()),
        ("disk".to_owned(), gauges::disk(&queue.data_dir)),
    ];
    let levels = Vec::from_iter(
        host.into_iter().chain(gpus.iter().map(|gpu| (format!("gpu{}", gpu.index), gpu.memory))),
    );
    let bytes = |part: fn(Usage) -> u64| {
        levels
            .iter()
            .filter_map(|(name, level)| Some((name.clone(), part((*level)?) as f64)))
            .collect()
    };
    gauge("used_bytes", "In use, by any program", "resource", bytes(|level| level.used))?;
    gauge("capacity_bytes", "In all", "resource", bytes(|level| level.total))?;

    Ok((
        [(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        TextEncoder::new().encode_to_string(&registry.gather())?,
    ))
}
