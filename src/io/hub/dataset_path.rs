//! Recognises a `data_path` that names a dataset on a hub.

use super::{Hub, is_repo_id};
use crate::io::files::absolute;

/// A dataset's `owner/name`, with the folder or file below it, which may be empty.
pub struct DatasetPath {
    /// The hub that the path's own prefix names. It outranks the job's.
    pub hub: Option<Hub>,
    pub id: String,
    pub below: String,
}

impl DatasetPath {
    /// Returns `None` for whatever could also be a local path, so that a mistyped path is not sent
    /// to a hub.
    pub fn parse(typed: &str) -> Option<DatasetPath> {
        let after_prefix = |&hub: &Hub| {
            let mut prefixes = hub.spec().dataset_prefixes.iter();
            Some((hub, prefixes.find_map(|prefix| typed.strip_prefix(prefix))?))
        };
        let (hub, marked) = Hub::ALL.iter().find_map(after_prefix).unzip();
        let mut parts = marked.unwrap_or(typed).trim_end_matches('/').splitn(3, '/');
        let owner = parts.next()?;
        let name = parts.next()?;
        let id = format!("{owner}/{name}");
        let may_be_local = || {
            absolute(owner).exists()
                || name.ends_with(".zip")
                || crate::io::extensions::is_data_file(name)
        };
        (is_repo_id(&id) && (marked.is_some() || !may_be_local())).then(|| DatasetPath {
            hub,
            id,
            below: parts.next().unwrap_or_default().to_owned(),
        })
    }
}
