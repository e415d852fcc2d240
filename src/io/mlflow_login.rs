//! Finds the MLflow tracking server and its credentials where the official client does.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::io::files::{absolute, unreadable};
use crate::msg;
use crate::util::env::env_var;
use crate::util::i18n::Message;

pub struct Login {
    /// The address has no credentials and no trailing slash.
    pub base_url: String,
    /// Every request carries these headers.
    pub headers: Vec<(&'static str, String)>,
}

/// Returns the INI file in which the official client looks for a user name and a password.
pub fn credentials_file() -> PathBuf {
    absolute("~/.mlflow/credentials")
}

/// Returns the server that `MLFLOW_TRACKING_URI` names.
pub fn login() -> Result<Login, Message> {
    let given = env_var("MLFLOW_TRACKING_URI").ok_or_else(|| msg!("mlflow-no-server"))?;
    // The message does not quote the address, because a database's address may hold a password.
    let mut url = Url::parse(given.trim())
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()))
        .ok_or_else(|| msg!("mlflow-not-a-server"))?;
    let headers = [
        ("authorization", authorization(&url)?),
        ("x-mlflow-workspace", env_var("MLFLOW_WORKSPACE")),
    ];
    url.set_username("").ok();
    url.set_password(None).ok();
    Ok(Login {
        base_url: url.as_str().trim_end_matches('/').to_owned(),
        headers: headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
    })
}

/// Credentials in the address come first, then a user name with a password, and then the token.
fn authorization(url: &Url) -> Result<Option<String>, Message> {
    let basic = |pair: &[u8]| Some(format!("Basic {}", BASE64_STANDARD.encode(pair)));
    if let Some(password) = url.password() {
        let pair = format!("{}:{password}", url.username());
        return Ok(basic(&Vec::from_iter(percent_decode_str(&pair))));
    }
    if let Some(name) = credential("MLFLOW_TRACKING_USERNAME")?
        && let Some(password) = credential("MLFLOW_TRACKING_PASSWORD")?
    {
        return Ok(basic(format!("{name}:{password}").as_bytes()));
    }
    Ok(env_var("MLFLOW_TRACKING_TOKEN").map(|token| format!("Bearer {}", token.trim())))
}

/// Returns a variable, or else the entry of the same name in the credentials file.
fn credential(name: &str) -> Result<Option<String>, Message> {
    if let Some(value) = env_var(name) {
        return Ok(Some(value));
    }
    let path = credentials_file();
    let text = match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        other => other.map_err(|error| unreadable(&path, error))?,
    };
    let section = text.lines().map(str::trim).skip_while(|&line| line != "[mlflow]").skip(1);
    let entry = section
        .take_while(|line| !line.starts_with('['))
        .filter_map(|line| line.split_once(['=', ':']))
        .find(|(key, _)| key.trim().eq_ignore_ascii_case(name));
    // Python's INI files write a percent sign twice.
    Ok(entry.map(|(_, value)| value.trim().replace("%%", "%")).filter(|value| !value.is_empty()))
}
