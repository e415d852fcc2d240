//! Builds the HTTP client that the Hub and the trackers share.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use ureq::http::{Request, Response, Uri};
use ureq::middleware::MiddlewareNext;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy, ProxyProtocol, RequestExt, SendBody};

use crate::util::env::env_var;

/// Returns a client that trusts the system's certificates, obeys the proxy variables and times out
/// on a silent server.
pub fn agent() -> Agent {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    Agent::config_builder()
        .tls_config(tls)
        .http_status_as_error(false)
        .middleware(through_proxy)
        .user_agent(concat!("nibble/", env!("CARGO_PKG_VERSION")))
        .timeout_resolve(Some(Duration::from_secs(10)))
        .timeout_connect(Some(Duration::from_secs(10)))
        .timeout_per_read(Some(Duration::from_secs(60)))
        .build()
        .new_agent()
}

/// Chooses a request's proxy by its scheme, as curl and Python do. ureq by itself would use the
/// first variable that is set, beginning with `all_proxy`, for every request.
fn through_proxy(
    request: Request<SendBody>,
    next: MiddlewareNext,
) -> Result<Response<Body>, ureq::Error> {
    let scheme = request.uri().scheme_str().unwrap_or_default();
    let exempt = proxy_variable("no").unwrap_or_default().to_lowercase();
    let is_direct = exempt.split(',').any(|entry| is_exempted_by(request.uri(), entry.trim()));
    let proxy = [scheme, "all"].into_iter().find_map(proxy_variable).filter(|_| !is_direct);
    let proxy = proxy.map(|url| proxy_at(&url));
    let config = request.middleware_config().expect("this is a middleware");
    next.handle(config.proxy(proxy.transpose()?).build())
}

/// Returns `PREFIX_proxy`, whose name in lower case wins over that in upper case.
fn proxy_variable(prefix: &str) -> Option<String> {
    let name = format!("{prefix}_proxy");
    env_var(&name).or_else(|| env_var(&name.to_uppercase()))
}

fn proxy_at(url: &str) -> Result<Proxy, ureq::Error> {
    let given = Proxy::new(url.trim())?;
    let mut proxy = Proxy::builder(given.protocol()).host(given.host()).port(given.port());
    // A network that needs a proxy often cannot resolve outside names. Only SOCKS4 cannot do it.
    proxy = proxy.resolve_target(given.protocol() == ProxyProtocol::Socks4);
    proxy = given.username().into_iter().fold(proxy, |proxy, name| proxy.username(name));
    proxy = given.password().into_iter().fold(proxy, |proxy, secret| proxy.password(secret));
    proxy.build()
}

/// Whether an entry of `no_proxy` covers a URI. An entry is `*`, an address range, or a host with
/// an optional scheme and port.
fn is_exempted_by(uri: &Uri, entry: &str) -> bool {
    let address_of = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let (scheme, host) = (uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default());
    let entry = entry.strip_prefix(&format!("{scheme}://")).unwrap_or(entry).trim_end_matches('/');
    let (network, prefix) = entry.split_once('/').unzip();
    if let Some(network) = address_of(network.unwrap_or(entry)) {
        return address_of(host).is_some_and(|address| is_in_range(address, network, prefix));
    }
    let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    // A name also covers its subdomains, and with a leading `.` or `*.` it covers only those.
    let suffix = format!(".{}", name.trim_start_matches(['*', '.']));
    let host = host.to_lowercase();
    name == "*" || host == name || (suffix != "." && host.ends_with(&suffix))
}

/// Whether two addresses agree in their first `prefix` bits, or in all if there is no prefix.
fn is_in_range(address: IpAddr, network: IpAddr, prefix: Option<&str>) -> bool {
    let common_bits = match (address, network) {
        (IpAddr::V4(one), IpAddr::V4(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        (IpAddr::V6(one), IpAddr::V6(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        _ => return false,
    };
    prefix
        .map_or(address == network, |bits| bits.parse().is_ok_and(|bits: u32| bits <= common_bits))
}

pub fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Whether the same request may get a better answer later. 501 says that a route does not exist.
pub fn is_transient(response: &Response<Body>) -> bool {
    matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=599)
}

/// Returns how long the server asks the client to wait: until its spent `RateLimit` is reset, or
/// else what `Retry-After` gives as seconds or as a date.
pub fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
    // The Hub sends `RateLimit: "resolvers";r=0;t=55`.
    let limit = header(response, "ratelimit").unwrap_or_default().split([';', ',']).map(str::trim);
    let reset = limit.skip_while(|&part| part != "r=0").find_map(|part| part.strip_prefix("t="));
    // The reset is rounded to a second, and may have been rounded down.
    let reset = reset.and_then(seconds).map(|wait| wait.saturating_add(Duration::from_secs(1)));
    reset.filter(|_| response.status() == 429).or_else(|| {
        let given = header(response, "retry-after")?;
        seconds(given).or_else(|| {
            let date = DateTimeParser::new().parse_timestamp(given).ok()?;
            Some(date.duration_since(Timestamp::now()).try_into().unwrap_or_default())
        })
    })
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
