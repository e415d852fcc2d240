//! Measures what a checker uses, through `/proc`.
//!
//! `setrlimit` cannot enforce the limits. It counts address space, of which each file decoder
//! reserves far more than it touches, and CPU time over the whole life of a process.

use std::sync::LazyLock;
use std::time::Duration;

use nibble::util::limits::limits;

use crate::gauges;

/// `/proc` counts CPU time in this unit.
const CLOCK_TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default)]
pub struct ProcessUsage {
    /// This counts the heap and the stacks, whether resident or swapped out.
    pub memory_bytes: u64,
    pub cpu_time: Duration,
    /// This counts all that has been read and written.
    pub io_bytes: u64,
}

/// Returns how much memory one operation may take.
pub fn memory_limit() -> u64 {
    static DEFAULT: LazyLock<u64> = LazyLock::new(|| {
        gauges::memory().map_or(u64::MAX, |memory| memory.total / 4).clamp(512 << 20, 4 << 30)
    });
    limits().max_check_memory.unwrap_or_else(|| *DEFAULT)
}

/// Adds up the numbers on the lines that start with one of the labels.
fn sum(text: &str, labels: [&str; 2]) -> u64 {
    let number = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|label| labels.contains(label))?;
        words.next()?.parse::<u64>().ok()
    };
    text.lines().filter_map(number).sum()
}

impl ProcessUsage {
    pub fn of(pid: u32) -> ProcessUsage {
        let read =
            |name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
        let stat = read("stat");
        // The user and system times are the twelfth and thirteenth fields after the program's name.
        let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        ProcessUsage {
            memory_bytes: sum(&read("status"), ["RssAnon:", "VmSwap:"]) << 10,
            cpu_time: CLOCK_TICK * times.filter_map(|ticks| ticks.parse::<u32>().ok()).sum::<u32>(),
            io_bytes: sum(&read("io"), ["rchar:", "wchar:"]),
        }
    }
}
