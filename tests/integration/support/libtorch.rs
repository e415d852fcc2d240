//! Keeps the tests' trainers from loading libtorch's CUDA half, which would double the time that a tiny
//! job takes. The simulated GPU sets a library path of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// This library folder holds an empty `libtorch.so`. The real one only loads the other libraries,
/// and the trainer names those for the CPU itself.
pub static CPU_ONLY_PATH: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cpu-libtorch");
    std::fs::create_dir_all(&folder).unwrap();
    let draft = tempfile::NamedTempFile::new_in(&folder).unwrap();
    let mut compiler = Command::new("c++");
    compiler.args(["-shared", "-x", "c", "/dev/null", "-o"]).arg(draft.path());
    assert!(compiler.status().unwrap().success());
    draft.persist(folder.join("libtorch.so")).unwrap();
    folder
});
