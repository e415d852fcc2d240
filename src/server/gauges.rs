//! Measures the use of memory, disk and GPUs. The GPUs are read through `nvidia-smi`, since the
//! server loads no CUDA.

use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::process::Command;
use tokio::time::timeout;

const CACHE_TTL: Duration = Duration::from_secs(2);
/// A driver in trouble can leave `nvidia-smi` hanging.
const NVIDIA_SMI_TIMEOUT: Duration = Duration::from_secs(10);

/// Says how many bytes of a resource are in use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub used: u64,
    pub total: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GpuUsage {
    pub index: u32,
    pub name: String,
    pub memory: Option<Usage>,
    pub busy_percent: Option<u32>,
}

impl Usage {
    pub fn free(self) -> u64 {
        self.total.saturating_sub(self.used)
    }
}

/// Returns the machine's memory use, or the container's where its cgroup has a lower limit.
pub fn memory() -> Option<Usage> {
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    let number_after = |text: &str, label: &str| {
        text.lines().find_map(|line| {
            line.strip_prefix(label)?.split_whitespace().next()?.parse::<u64>().ok()
        })
    };
    let machine = read("/proc/meminfo");
    let total = number_after(&machine, "MemTotal:")? << 10;
    let contained = || {
        let total =
            number_after(&read("/sys/fs/cgroup/memory.max"), "").filter(|&limit| limit < total)?;
        let reclaimable = number_after(&read("/sys/fs/cgroup/memory.stat"), "inactive_file ")?;
        Some(Usage {
            used: number_after(&read("/sys/fs/cgroup/memory.current"), "")?
                .saturating_sub(reclaimable),
            total,
        })
    };
    contained().or_else(|| {
        Some(Usage {
            used: total.saturating_sub(number_after(&machine, "MemAvailable:")? << 10),
            total,
        })
    })
}

/// Returns the disk's use as `df` counts it, without the blocks that only root may use.
pub fn disk(path: &Path) -> Option<Usage> {
    let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
    let used = disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize;
    Some(Usage { used, total: used + disk.f_bavail * disk.f_frsize })
}

#[derive(Default)]
pub struct GpuMonitor {
    last: Arc<Mutex<Vec<GpuUsage>>>,
    /// This is the time of the last reading. Its lock is held while a new one is taken.
    read_at: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl GpuMonitor {
    /// Returns a fresh reading, or the last one if that takes longer than `max_wait`.
    pub async fn read(&self, max_wait: Duration) -> Vec<GpuUsage> {
        if let Ok(mut read_at) = Arc::clone(&self.read_at).try_lock_owned()
            && read_at.is_none_or(|at| at.elapsed() > CACHE_TTL)
        {
            let last = Arc::clone(&self.last);
            let reading = tokio::spawn(async move {
                let gpus = ask_driver().await.unwrap_or_default();
                *last.lock().expect("no holder panics") = gpus;
                *read_at = Some(Instant::now());
            });
            timeout(max_wait, reading).await.ok();
        }
        self.last.lock().expect("no holder panics").clone()
    }
}

async fn ask_driver() -> Option<Vec<GpuUsage>> {
    let query = [
        "--query-gpu=index,memory.used,memory.total,utilization.gpu,name",
        "--format=csv,noheader,nounits",
    ];
    Some(nvidia_smi(query).await?.lines().filter_map(parse).collect())
}

/// Returns what the program prints, or `None` if it is missing or hangs.
pub async fn nvidia_smi(arguments: [&str; 2]) -> Option<String> {
    let output =
        Command::new("nvidia-smi").args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    Some(
        String::from_utf8_lossy(&timeout(NVIDIA_SMI_TIMEOUT, output).await.ok()?.ok()?.stdout)
            .into_owned(),
    )
}

/// Parses one line of the query. A value that a card does not report is `[N/A]`.
fn parse(line: &str) -> Option<GpuUsage> {
    let [index, used, total, busy, name] = Vec::from_iter(line.splitn(5, ',').map(str::trim))[..]
    else {
        return None;
    };
    let bytes = |mib: &str| mib.parse::<u64>().ok().map(|mib| mib << 20);
    Some(GpuUsage {
        index: index.parse().ok()?,
        name: name.to_owned(),
        memory: bytes(used).zip(bytes(total)).map(|(used, total)| Usage { used, total }),
        busy_percent: busy.parse().ok(),
    })
}
