//! Reads environment variables.

use std::path::PathBuf;

/// Returns an environment variable. An empty one counts as unset.
pub fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Reads the first variable that is set. The later ones are older names of the same setting.
pub fn first_of(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| env_var(name))
}

/// Whether the first variable that is set switches its setting on.
pub fn is_true(names: &[&str]) -> bool {
    first_of(names).is_some_and(|flag| ["1", "true", "yes", "on"].contains(&&*flag.to_lowercase()))
}

/// Returns an XDG base folder, or its usual place under the home folder.
pub fn xdg_folder(variable: &str, under_home: &str) -> PathBuf {
    env_var(variable)
        .map_or_else(|| std::env::home_dir().unwrap_or_default().join(under_home), PathBuf::from)
}
