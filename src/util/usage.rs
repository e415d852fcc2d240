//! Measures what a process uses, through `/proc`.

use std::time::Duration;

/// `/proc` counts CPU time in this unit.
const CLOCK_TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default)]
pub struct ProcessUsage {
    /// This counts the heap and the stacks, whether resident or swapped out.
    pub memory_bytes: u64,
    pub cpu_time: Duration,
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
        }
    }
}

/// Returns how much the living threads of a process have read and written, without those that are
/// named `ignored`.
pub fn io_bytes(pid: u32, ignored: &str) -> u64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let of_thread = |thread: std::fs::DirEntry| {
        let read = |name| std::fs::read_to_string(thread.path().join(name)).unwrap_or_default();
        (read("comm").trim_end() != ignored).then(|| sum(&read("io"), ["rchar:", "wchar:"]))
    };
    threads.filter_map(of_thread).sum()
}
