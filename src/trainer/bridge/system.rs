//! Facts about libtorch and the NVIDIA driver.

use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};

use nibble::run::Gpu;

unsafe extern "C" {
    safe fn nibble_avoid_cudnn_attention();
    safe fn nibble_libtorch_version() -> *const c_char;
    safe fn nibble_gpu_peak_bytes(index: c_int) -> i64;
    safe fn nibble_driver_cuda_version() -> c_int;
    fn nibble_describe_gpu(
        index: c_int,
        name: *mut u8,
        capacity: c_int,
        bytes: &mut usize,
        capability: &mut [c_int; 2],
    ) -> bool;
}

pub fn libtorch_version() -> String {
    // SAFETY: the bridge returns a string literal.
    unsafe { CStr::from_ptr(nibble_libtorch_version()) }.to_string_lossy().into_owned()
}

/// Where the libtorch that is loaded came from.
pub fn libtorch_folder() -> Option<PathBuf> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let line = maps.lines().find(|line| line.ends_with("/libtorch_cpu.so"))?;
    Path::new(&line[line.find('/')?..]).parent().map(Path::to_owned)
}

pub fn gpu_peak_bytes(index: usize) -> u64 {
    nibble_gpu_peak_bytes(index as c_int) as u64
}

pub fn driver_cuda_version() -> Option<String> {
    let version = nibble_driver_cuda_version();
    (version > 0).then(|| format!("{}.{}", version / 1000, version % 1000 / 10))
}

pub fn describe_gpu(index: usize) -> Option<Gpu> {
    let (mut name, mut bytes, mut capability) = ([0; 256], 0, [0; 2]);
    // SAFETY: the driver writes at most `capacity` bytes, which leaves the last zero in place.
    let found = unsafe { nibble_describe_gpu(index as c_int, name.as_mut_ptr(), 255, &mut bytes, &mut capability) };
    let name = CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned();
    let [compute_major, compute_minor] = capability.map(|part| part as u32);
    found.then_some(Gpu { name, memory_mib: bytes as u64 >> 20, compute_major, compute_minor })
}

/// cuDNN plans its attention anew for each length, and unpadded rows all differ.
pub fn avoid_cudnn_attention() {
    nibble_avoid_cudnn_attention();
}
