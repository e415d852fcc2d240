//! Reads the environment variables of ModelScope's Python client, with the same precedence.

use std::path::PathBuf;
use std::time::Duration;

use super::cookie_jar;
use crate::io::files::absolute;
use crate::util::env::{env_var, first_of, is_true};

fn folder(variable: &str, usual: &str) -> PathBuf {
    absolute(env_var(variable).as_deref().unwrap_or(usual))
}

pub fn cache() -> PathBuf {
    folder("MODELSCOPE_CACHE", "~/.cache/modelscope")
}

fn credentials() -> PathBuf {
    folder("MODELSCOPE_HOME", "~/.modelscope").join("credentials")
}

pub fn token_files() -> Vec<PathBuf> {
    vec![credentials(), absolute("~/.modelscope/credentials")]
}

/// Returns the variable's token, or else the one that `modelscope login` stored. An empty variable
/// means that no token is sent.
pub fn token() -> Option<String> {
    let stored = || cookie_jar::session(&std::fs::read(credentials().join("cookies")).ok()?);
    let token = std::env::var("MODELSCOPE_API_TOKEN").ok().or_else(stored)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

pub fn endpoint() -> String {
    let usual =
        if is_true(&["MODELSCOPE_PREFER_AI_SITE"]) { "www.modelscope.ai" } else { "modelscope.cn" };
    let given = first_of(&["MODELSCOPE_ENDPOINT", "MODELSCOPE_DOMAIN"]);
    let endpoint = given.as_deref().unwrap_or(usual).trim().trim_end_matches('/');
    if endpoint.contains("://") { endpoint.to_owned() } else { format!("https://{endpoint}") }
}

pub fn timeout() -> Option<Duration> {
    let seconds: u32 = env_var("MODELSCOPE_DOWNLOAD_TIMEOUT")?.trim().parse().ok()?;
    (seconds > 0).then(|| Duration::from_secs(seconds.into()))
}
