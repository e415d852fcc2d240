//! Reads and checks the YAML file that describes a cluster.

use std::num::NonZeroU32;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::io::text::read_text;
use crate::msg;
use crate::protocol::check_format;
use crate::util::i18n::Message;

/// Serves as the default of a key that must be positive.
pub fn nonzero<const COUNT: u32>() -> NonZeroU32 {
    NonZeroU32::new(COUNT).unwrap_or(NonZeroU32::MIN)
}

/// Refuses an entry of `pass_env` such as `$NAME` or `NAME=VALUE`, which would pass nothing on. The
/// error gives the entry's position, since its text may hold a secret.
pub fn check_pass_env(names: &[String]) -> Result<(), Message> {
    let is_name = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match names.iter().position(|name| !is_name(name)) {
        Some(index) => Err(msg!("cluster-bad-pass-env", number = index + 1)),
        None => Ok(()),
    }
}

/// Returns `None` if there is no such file. `manual` is the page that describes its keys.
pub fn read<T: DeserializeOwned>(
    path: &Path,
    manual: &str,
    check: impl FnOnce(&T) -> Result<(), Message>,
) -> Result<Option<T>, Message> {
    if matches!(path.try_exists(), Ok(false)) {
        return Ok(None);
    }
    let text = read_text(path)?;
    // The version is checked first, because a newer file may have keys that are unknown here.
    let untyped = serde_saphyr::from_str::<Value>(&text).unwrap_or_default();
    check_format(path, &untyped["format_version"])?;
    let parsed = serde_saphyr::from_str(&text).map_err(|error| {
        // The snippet quotes the lines around the error, where an admin may have put a token.
        msg!("cluster-unparsed", manual = manual, detail = error.without_snippet().to_string())
    });
    parsed
        .and_then(|cluster| check(&cluster).map(|()| Some(cluster)))
        .map_err(|reason| msg!("cluster-file-faulty", path = path, reason = reason))
}
