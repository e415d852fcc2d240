//! The table of adapters, each of which speaks one provider's API as that provider's own client
//! does. `bench/providers.py` compares their requests.

mod endpoints;
mod hf_jobs;
mod nvcf;
mod spaces;

use std::collections::BTreeMap;

use nibble::io::http::without_credentials;
use nibble::io::hub::{Call, Client, HfApi, Session};
use nibble::params::{Machine, Provider};
use nibble::protocol::typed;
use nibble::util::env::env_var;
use nibble::util::i18n::Message;
use serde_json::Value;
use ureq::http::Method;

/// A machine gets the Hub's token as the secret of this name.
pub const TOKEN_VARIABLE: &str = "HF_TOKEN";
/// A machine must use the same servers as the server that has rented it.
const ADDRESS_VARIABLES: [&str; 2] = ["HF_ENDPOINT", endpoints::API_VARIABLE];
/// A provider that hosts web services gives up on a container that does not answer at this port.
const HEALTH_PORT: u16 = 7860;

pub fn of(provider: Provider) -> &'static Adapter {
    match provider {
        Provider::HfJobs => &hf_jobs::ADAPTER,
        Provider::Spaces => &spaces::ADAPTER,
        Provider::Endpoints => &endpoints::ADAPTER,
        Provider::Nvcf => &nvcf::ADAPTER,
    }
}

type Connect = fn(&str, HfApi) -> Result<Box<dyn Instance>, Message>;

pub struct Adapter {
    /// Returns a handle for the instance with this `owner/name`. It sends no request.
    pub connect: Connect,
    /// The container calls this when it starts, to begin any heartbeat that the provider expects.
    pub on_start: fn(),
    /// The container calls this with its `owner/name` before it exits, so that the billing ends.
    pub release_self: fn(&str, Session) -> Result<(), Message>,
}

/// One machine at a provider, which knows it by a name that is never used again.
pub trait Instance: Send {
    /// Asks for the machine, unless an earlier request has arrived. So a call whose answer was lost
    /// can be repeated.
    fn rent(&mut self, launch: &Launch) -> Result<(), Message>;

    /// Returns `None` if the provider does not know the instance.
    fn status(&mut self) -> Result<Option<Status>, Message>;

    /// Ends the billing, if the instance exists.
    fn release(&mut self) -> Result<(), Message>;
}

/// Says what to start, and on which machine.
pub struct Launch<'a> {
    pub machine: &'a Machine,
    pub image: &'a str,
    /// This replaces the provider's usual name for the machine.
    pub instance_type: Option<&'a str>,
    /// The provider enforces this limit too, in case the container does not.
    pub limit_seconds: u64,
    pub secrets: BTreeMap<String, String>,
}

pub struct Status {
    pub liveness: Liveness,
    /// The state is as the provider names it.
    pub state: String,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Liveness {
    /// The machine is pending or running. A state that Nibble does not know counts as this.
    Active,
    Ended,
    /// Someone has ended it at the provider.
    Cancelled,
}

impl Status {
    /// Classifies a provider's state. `lists` holds the states that mean ended, and then those that
    /// mean cancelled.
    fn of(client: &Client, [state, detail]: [&Value; 2], lists: [&[&str]; 2]) -> Status {
        let state = state.as_str().unwrap_or_default();
        let liveness = match lists.map(|list| list.contains(&state)) {
            [true, _] => Liveness::Ended,
            [_, true] => Liveness::Cancelled,
            _ => Liveness::Active,
        };
        let detail = detail.as_str().filter(|text| !text.is_empty());
        Status {
            liveness,
            state: client.quoted(state),
            detail: detail.map(|text| client.quoted(text)),
        }
    }
}

/// Returns the container's command line.
fn command(provider: Provider, id: &str, flags: &[&str]) -> Vec<String> {
    let provider = typed(provider);
    let words = ["nibble", "run-rented", &provider, id].into_iter().chain(flags.iter().copied());
    words.map(str::to_owned).collect()
}

/// Returns the command line of a container that must answer health checks.
fn listening_command(provider: Provider, id: &str) -> Vec<String> {
    command(provider, id, &["--listen", &format!("0.0.0.0:{HEALTH_PORT}")])
}

/// Returns the container's plain variables, which a provider shows. A password in an address is left
/// out. The machine does not need it, since the Hub's token takes its place in every request.
fn variables() -> BTreeMap<String, String> {
    let set = |name: &str| Some((name.to_owned(), without_credentials(&env_var(name)?)));
    ADDRESS_VARIABLES.into_iter().filter_map(set).collect()
}

/// Writes a map as a list of objects, each with its name under `key` and its `value`.
fn entries(key: &str, map: &BTreeMap<String, String>) -> Value {
    map.iter().map(|(name, value)| serde_json::json!({key: name, "value": value})).collect()
}

fn split(id: &str) -> (&str, &str) {
    id.split_once('/').unwrap_or_default()
}

/// Returns the body of a success, or `None` if what the request names does not exist.
fn unless_missing(client: &Client, call: Call) -> Result<Option<Value>, Message> {
    let answer = client.call(call)?;
    if answer.status == 404 { Ok(None) } else { client.accept(answer).map(Some) }
}

fn get(client: &Client, path: &str) -> Result<Option<Value>, Message> {
    unless_missing(client, Call::new(Method::GET, client.url(path)?))
}

/// Deletes the instance from inside its container, which the provider would restart if it only exited.
fn delete_instance(connect: Connect, id: &str, session: Session) -> Result<(), Message> {
    connect(id, HfApi::new(session)?)?.release()
}

impl std::fmt::Display for Status {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.state)?;
        self.detail.iter().try_for_each(|detail| write!(formatter, ": {detail}"))
    }
}
