//! Probes this machine's devices and memory, and measures a run's peak memory.

use std::path::Path;
use std::process::Command;

use nibble::params::DeviceChoice;
use nibble::protocol::{Gpu, Hardware};
use tch::{Cuda, Device};

use crate::ffi;
use crate::kernels::Kernels;

pub fn probe() -> Hardware {
    let count = if Cuda::is_available() { Cuda::device_count() as usize } else { 0 };
    let hidden =
        std::env::var("CUDA_VISIBLE_DEVICES").is_ok_and(|list| ["", "-1"].contains(&list.trim()));
    Hardware {
        libtorch: ffi::libtorch_version(),
        libtorch_has_cuda: std::fs::read_to_string("/proc/self/maps")
            .is_ok_and(|maps| maps.contains("libtorch_cuda")),
        driver_cuda: ffi::driver_cuda_version(),
        cpu_threads: tch::get_num_threads() as u32,
        cpu_has_bf16: Kernels::chosen_for_cpu().native_bf16().is_some(),
        memory_mib: host_memory_mib(),
        idle_mib: proc_mib("/proc/self/status", "VmRSS:"),
        gpus: describe_gpus(count),
        has_gloo: ffi::has_gloo(),
        has_nccl: ffi::has_nccl(),
        unusable_card: count == 0 && !hidden && Path::new("/dev/nvidiactl").exists(),
    }
}

/// Probes as [`probe`] does. Where `device=auto` has several GPUs to choose from, it also finds how
/// much of each one other programs hold.
pub fn probe_for(settings: &nibble::params::Device) -> Hardware {
    let mut hardware = probe();
    if hardware.gpus.len() > 1
        && settings.choice() == Some(DeviceChoice::Auto)
        && let Ok(report) = Command::new("nvidia-smi").args(Gpu::USE_QUERY).output()
    {
        hardware
            .gpus
            .iter_mut()
            .for_each(|gpu| gpu.note_use(&String::from_utf8_lossy(&report.stdout)));
    }
    hardware
}

fn describe_gpus(count: usize) -> Vec<Gpu> {
    let build_settings = (count > 0).then(ffi::cuda_build_settings).flatten().unwrap_or_default();
    let describe = |index| {
        let gpu = ffi::describe_gpu(index).unwrap_or_default();
        Gpu {
            lacks_kernels: lacks_kernels(
                &build_settings,
                gpu.compute_major * 10 + gpu.compute_minor,
            ),
            ..gpu
        }
    };
    (0..count).map(describe).collect()
}

/// Whether libtorch was built without kernels for a compute capability, judging by nvcc's flags.
/// Machine code (`code=sm_86`) runs on that capability and the later ones of its major version, and
/// PTX (`code=compute_86`) on every later one. A build that lists neither is assumed to work.
fn lacks_kernels(build_settings: &str, capability: u32) -> bool {
    let targets = |flag: &'static str| {
        let leading_number =
            |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok();
        build_settings.split(flag).skip(1).filter_map(leading_number)
    };
    let has_machine_code =
        targets("code=sm_").any(|built| built / 10 == capability / 10 && built <= capability);
    let has_ptx = targets("code=compute_").any(|built| built <= capability);
    build_settings.contains("code=") && !has_machine_code && !has_ptx
}

/// Returns the least of the machine's memory, the cgroup's limit and Slurm's allocation.
pub fn host_memory_mib() -> u64 {
    let from_slurm = nibble::util::env::env_var("SLURM_MEM_PER_NODE")
        .and_then(|mib| mib.parse().ok())
        .filter(|&mib| mib > 0);
    container_limit_mib()
        .into_iter()
        .chain(from_slurm)
        .fold(proc_mib("/proc/meminfo", "MemTotal:"), u64::min)
}

/// Returns the memory that this process could still take on the device.
pub fn free_bytes(device: Device) -> u64 {
    match device {
        Device::Cuda(index) => ffi::gpu_free_bytes(index).unwrap_or(0),
        _ => {
            let allowed = host_memory_mib().saturating_sub(proc_mib("/proc/self/status", "VmRSS:"));
            allowed.min(proc_mib("/proc/meminfo", "MemAvailable:")) << 20
        }
    }
}

/// Returns the allocator's peak on a GPU, or the process's peak resident size on a CPU.
pub fn peak_memory_mib(device: Device) -> u64 {
    match device {
        Device::Cuda(index) => ffi::gpu_peak_bytes(index) >> 20,
        _ => proc_mib("/proc/self/status", "VmHWM:"),
    }
}

fn container_limit_mib() -> Option<u64> {
    Some(
        std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok()?.trim().parse::<u64>().ok()?
            >> 20,
    )
}

fn proc_mib(path: &str, label: &str) -> u64 {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let kib = text
        .lines()
        .find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse::<u64>().ok());
    kib.unwrap_or(0) / 1024
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machine_code_serves_its_major_version_and_ptx_all_later_ones() {
        let flags = "-gencode;arch=compute_75,code=sm_75;-gencode;arch=compute_86,code=sm_86\n";
        assert_eq!(
            [70, 75, 80, 89, 120].map(|card| lacks_kernels(flags, card)),
            [true, false, true, false, true]
        );
        assert!(!lacks_kernels(&format!("{flags};-gencode;arch=compute_90,code=compute_90"), 120));
    }
}
