//! The folders that jobs may read. There is no fence until a server has accounts; a trainer gets its server's.
//!
//! It is asked wherever a user's file is opened, since a link can be changed after a job was checked.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, RwLock};

use serde::{Deserialize, Serialize};

use crate::io::files::unreadable;
use crate::msg;
use crate::util::env::env_var;
use crate::util::i18n::{Message, list};

const VARIABLE: &str = "NIBBLE_FENCE";

static FENCE: LazyLock<RwLock<Option<AllowedPaths>>> = LazyLock::new(|| {
    RwLock::new(env_var(VARIABLE).map(|json| serde_json::from_str(&json).unwrap_or_default()))
});

/// Paths with their links resolved. The deepest one that holds a file decides.
#[derive(Default, Serialize, Deserialize)]
pub struct AllowedPaths {
    open: Vec<PathBuf>,
    closed: Vec<PathBuf>,
}

/// With links and `..` resolved as far as it exists, so that the answer does not tell what exists outside.
fn resolve(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().or_else(|| {
        let name = path.file_name().filter(|_| !path.is_symlink())?;
        Some(resolve(path.parent()?)?.join(name))
    })
}

impl AllowedPaths {
    /// What holds secrets is closed whatever is open around it: the database, the Hub's token, processes' variables.
    pub fn new(data_dir: &Path, allowed: impl IntoIterator<Item = PathBuf>) -> AllowedPaths {
        let own = ["datasets", "runs"].map(|name| data_dir.join(name));
        let closed =
            [data_dir.to_owned(), "/proc".into()].into_iter().chain(crate::io::hub::token_files());
        AllowedPaths {
            open: allowed.into_iter().chain(own).filter_map(|path| resolve(&path)).collect(),
            closed: closed.filter_map(|path| resolve(&path)).collect(),
        }
    }

    pub fn raise(self) {
        *FENCE.write().expect("no holder panics") = Some(self);
    }

    fn admits(&self, path: &Path) -> bool {
        let Some(path) = resolve(path) else { return false };
        let depth = |folders: &[PathBuf]| {
            folders
                .iter()
                .filter(|folder| path.starts_with(folder))
                .map(|folder| folder.components().count())
                .max()
        };
        depth(&self.open) > depth(&self.closed)
    }
}

/// What gives a trainer this process's fence.
pub fn variable() -> Option<(&'static str, String)> {
    let fence = FENCE.read().expect("no holder panics");
    Some((VARIABLE, serde_json::to_string(fence.as_ref()?).unwrap_or_else(|_| "{}".to_owned())))
}

fn admit_as(path: &Path, shown: &Path) -> Result<(), Message> {
    match FENCE.read().expect("no holder panics").as_ref().filter(|fence| !fence.admits(path)) {
        Some(fence) => Err(msg!(
            "path-not-allowed",
            path = shown,
            folders = list(fence.open.iter().map(|path| path.display()))
        )),
        None => Ok(()),
    }
}

/// `path` is absolute, and need not exist.
pub fn admit(path: &Path) -> Result<(), Message> {
    admit_as(path, path)
}

/// It is the opened file that is checked, so no link can change in between.
pub fn open(path: &Path) -> Result<File, Message> {
    let file = File::open(path)
        .map_err(|error| admit(path).err().unwrap_or_else(|| unreadable(path, error)))?;
    admit_as(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), path).map(|()| file)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_and_dots_are_resolved_and_the_data_folder_stays_closed() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name: &str| scratch.path().join(name);
        for folder in ["open/data/runs", "open-too", "private"] {
            std::fs::create_dir_all(at(folder)).unwrap();
        }
        for (target, link) in
            [("private", "open/out"), ("open", "private/in"), ("private/absent", "open/broken")]
        {
            symlink(at(target), at(link)).unwrap();
        }
        let fence = AllowedPaths::new(&at("open/data"), [at("open")]);
        for name in
            ["open", "open/absent/a", "private/in/a", "private/../open/a", "open/data/runs/1/model"]
        {
            assert!(fence.admits(&at(name)), "{name}");
        }
        let outside =
            ["open-too", "open/..", "open/out/a", "open/absent/../../private", "open/broken"];
        for name in
            outside.into_iter().chain(["open/data/nibble.db", "open/data/runs/../nibble.db"])
        {
            assert!(!fence.admits(&at(name)), "{name}");
        }
        assert!(
            !AllowedPaths::new(&at("open/data"), ["/".into()])
                .admits("/proc/self/environ".as_ref())
        );
    }
}
