//! What this machine has, and how much of its memory a run took.

use std::path::Path;

use nibble::run::Hardware;
use tch::{Cuda, Device};

use crate::bridge;

pub fn probe() -> Hardware {
    let count = if Cuda::is_available() { Cuda::device_count() as usize } else { 0 };
    let hidden = std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|list| ["", "-1"].contains(&list.trim()));
    Hardware {
        libtorch: bridge::libtorch_version(),
        libtorch_has_cuda: std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains("libtorch_cuda")),
        driver_cuda: bridge::driver_cuda_version(),
        cpu_threads: tch::get_num_threads() as u32,
        memory_mib: host_memory_mib(),
        idle_mib: proc_mib("/proc/self/status", "VmRSS:"),
        gpus: (0..count).map(|index| bridge::describe_gpu(index).unwrap_or_default()).collect(),
        has_gloo: bridge::has_gloo(),
        has_nccl: bridge::has_nccl(),
        unusable_card: count == 0 && !hidden && Path::new("/dev/nvidiactl").exists(),
    }
}

pub fn host_memory_mib() -> u64 {
    let from_slurm =
        nibble::files::env_var("SLURM_MEM_PER_NODE").and_then(|mib| mib.parse().ok()).filter(|&mib| mib > 0);
    container_limit_mib().into_iter().chain(from_slurm).fold(proc_mib("/proc/meminfo", "MemTotal:"), u64::min)
}

pub fn peak_memory_mib(device: Device) -> u64 {
    match device {
        Device::Cuda(index) => bridge::gpu_peak_bytes(index) >> 20,
        _ => proc_mib("/proc/self/status", "VmHWM:"),
    }
}

fn container_limit_mib() -> Option<u64> {
    Some(std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok()?.trim().parse::<u64>().ok()? >> 20)
}

fn proc_mib(path: &str, label: &str) -> u64 {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let kib = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse::<u64>().ok());
    kib.unwrap_or(0) / 1024
}
