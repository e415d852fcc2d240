//! Serves the files of `static/`, which are compiled into the program.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use sha2::{Digest, Sha256};

macro_rules! assets {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../../static/", $path)))),*]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "nibble.css",
    "icon.svg",
    "page.js",
    "form.js",
    "estimate.js",
    "suggestions.js",
    "upload.js",
    "datasets.js",
    "preview.js",
    "live.js",
    "chart.js",
    "ticks.js",
    "playground.js",
    "vendor/htmx.min.js",
    "vendor/uPlot.iife.min.js",
    "vendor/uPlot.min.css",
];

/// Returns an asset's URL. The URL changes whenever any asset does, so browsers may cache it for
/// good.
pub fn url(path: &str) -> String {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        nibble::io::files::hex(
            ASSETS.iter().fold(Sha256::new(), |digest, (_, text)| digest.chain_update(text)),
        )
    });
    format!("{}/static/{path}?v={}", super::prefix(), &VERSION[..8])
}

pub async fn serve(Path(path): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let (_, text) = ASSETS.iter().find(|(known, _)| *known == path).ok_or(StatusCode::NOT_FOUND)?;
    let kind = match path.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok((
        [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")],
        *text,
    ))
}
