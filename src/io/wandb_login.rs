//! Finds the Weights & Biases server and key where the official client does.

use std::path::PathBuf;

use netrc_rs::Netrc;

use crate::io::files::{absolute, unreadable};
use crate::msg;
use crate::util::env::env_var;
use crate::util::i18n::Message;

pub fn base_url() -> String {
    let url = env_var("WANDB_BASE_URL").unwrap_or_else(|| "https://api.wandb.ai".to_owned());
    url.trim().trim_end_matches('/').to_owned()
}

/// Returns the file in which `wandb login` stores its key.
pub fn netrc_file() -> PathBuf {
    absolute(&env_var("NETRC").unwrap_or_else(|| "~/.netrc".to_owned()))
}

/// Returns `WANDB_API_KEY`, or else the server's password in the netrc file.
pub fn api_key() -> Result<String, Message> {
    if let Some(key) = env_var("WANDB_API_KEY") {
        return Ok(key.trim().to_owned());
    }
    let path = netrc_file();
    let text = match std::fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        other => other.map_err(|error| unreadable(&path, error))?,
    };
    let text = String::from_utf8_lossy(&text);
    // The parser knows no comments, and would take a word such as "password" in one for a keyword.
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let entries = Vec::from_iter(lines.map(|line| line.split(" # ").next().unwrap_or_default()));
    let netrc = Netrc::parse(entries.join("\n"), true).map_err(|error| unreadable(&path, error))?;

    // An entry names the host with its port. The `default` entry's password is another service's.
    let url = base_url();
    let server = url.split('/').nth(2).unwrap_or_default();
    let mut machines = netrc.machines.into_iter();
    let key = machines.rfind(|machine| machine.name.as_deref() == Some(server));
    let key = key.and_then(|machine| machine.password).ok_or_else(|| msg!("wandb-no-key"))?;
    Ok(key.trim_matches(['"', '\'']).to_owned())
}
