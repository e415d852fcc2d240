//! Decides under which project and id a job appears in a tracking service.

use std::path::Path;

use anyhow::Result;
use nibble::io::files;
use nibble::params::{Logging, Params};
use nibble::util::env::env_var;
use sha2::{Digest, Sha256};

const ID_LENGTH: usize = 12;

/// Returns a variable that names a project. It replaces the default of `project_name`, and never a
/// value that the job chose.
pub fn project_variable(logging: &Logging, name: &str) -> Option<String> {
    env_var(name).filter(|_| logging.project_name == Params::default().logging.project_name)
}

/// Returns the id in `file`, by which a resumed job continues the same run. If the id is missing or
/// damaged, a new one is stored, and the job starts a new run in the service.
pub fn stored_id(file: &Path) -> Result<String> {
    let stored = std::fs::read_to_string(file).unwrap_or_default();
    let stored = stored.trim_matches(['\0', '\n']);
    if stored.len() == ID_LENGTH {
        return Ok(stored.to_owned());
    }
    let unique = format!("{} {}", file.display(), jiff::Timestamp::now());
    let id = &files::hex(Sha256::new().chain_update(unique))[..ID_LENGTH];
    files::replace(file, |draft| std::fs::write(draft, id))?;
    Ok(id.to_owned())
}
