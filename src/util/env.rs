//! Reads environment variables.

use std::path::PathBuf;

/// Returns an environment variable. An empty one counts as unset.
pub fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Returns an XDG base folder, or its usual place under the home folder.
pub fn xdg_folder(variable: &str, under_home: &str) -> PathBuf {
    env_var(variable)
        .map_or_else(|| std::env::home_dir().unwrap_or_default().join(under_home), PathBuf::from)
}
