//! Facts about the libtorch that is loaded.

use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};

unsafe extern "C" {
    safe fn nibble_libtorch_version() -> *const c_char;
}

pub fn libtorch_version() -> String {
    // SAFETY: the bridge returns a string literal.
    unsafe { CStr::from_ptr(nibble_libtorch_version()) }.to_string_lossy().into_owned()
}

/// Returns the folder that the loaded libtorch came from.
pub fn libtorch_folder() -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.ends_with("/libtorch_cpu.so"))?;
    Path::new(&line[line.find('/')?..]).parent().map(Path::to_owned)
}
