//! PyTorch's profiler, Kineto, which times operators on the host and kernels on a card.

use std::ffi::{CString, c_char};

use anyhow::{Error, Result};
use tch::Device;

use super::text::Text;

#[link(name = "nibble_profiler", kind = "static")]
unsafe extern "C" {
    safe fn nibble_start_profile(on_gpu: bool) -> Text;
    fn nibble_save_profile(path: *const c_char) -> Text;
}

/// Runs `work` under the profiler, and writes what it did to `path` in Chrome's trace format.
pub fn profile(path: &str, device: Device, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let path = CString::new(path)?;
    nibble_start_profile(device.is_cuda()).into_result().map_err(Error::msg)?;
    let outcome = work();
    // SAFETY: the text outlives the call.
    let saved = unsafe { nibble_save_profile(path.as_ptr()) }.into_result();
    outcome.and(saved.map_err(Error::msg))
}
