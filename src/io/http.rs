//! Builds the HTTP client that the Hub and the trackers share.

use std::time::Duration;

use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

/// Returns a client that trusts the system's certificates and times out on a silent server.
pub fn agent() -> Agent {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    Agent::config_builder()
        .tls_config(tls)
        .http_status_as_error(false)
        .user_agent(concat!("nibble/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(Duration::from_secs(10)))
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_per_read(Some(Duration::from_secs(60)))
        .build()
        .new_agent()
}

/// Removes the `name:password@` from each URL in a text.
pub fn without_credentials(text: &str) -> String {
    let mut pieces = text.split("://");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |before, piece| {
        let authority = piece.split(['/', ' ']).next().unwrap_or_default();
        format!("{before}://{}", &piece[authority.rfind('@').map_or(0, |at| at + 1)..])
    })
}
