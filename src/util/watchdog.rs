//! Ends a process in which one rendering of a chat template takes too much memory or time.
//!
//! A template's fuel does not keep its texts small, and does not count the work of Python's string
//! methods. Nothing can interrupt a rendering, so the process has to end.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::msg;
use crate::util::i18n::{Message, bytes};
use crate::util::limits::limits;
use crate::util::usage::ProcessUsage;

pub const THREAD_NAME: &str = "watchdog";
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_SECONDS: u32 = 10;

/// Returns the ids of the renderings that are under way.
fn renderings() -> MutexGuard<'static, BTreeSet<u64>> {
    static RENDERINGS: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
    RENDERINGS.lock().expect("no holder panics")
}

/// A rendering is watched while this guard lives.
#[must_use]
pub struct Rendering(u64);

impl Rendering {
    pub fn begin() -> Rendering {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        renderings().insert(id);
        Rendering(id)
    }
}

impl Drop for Rendering {
    fn drop(&mut self) {
        renderings().remove(&self.0);
    }
}

/// Watches this process's renderings on a new thread. Once one passes a limit, `report` is given
/// the reason, and the process exits with `exit_code`.
pub fn start(
    max_bytes: u64,
    exit_code: u8,
    report: impl FnOnce(Message) + Send + 'static,
) -> std::io::Result<()> {
    let watch = move || {
        report(wait_for_overrun(max_bytes));
        // Exit handlers would tear libtorch down under the threads that are still running.
        signal_hook::low_level::exit(exit_code.into())
    };
    std::thread::Builder::new().name(THREAD_NAME.to_owned()).spawn(watch).map(|_| ())
}

fn wait_for_overrun(max_bytes: u64) -> Message {
    let seconds = limits().max_check_time.min(MAX_SECONDS);
    let usage = || ProcessUsage::of(std::process::id());
    loop {
        std::thread::sleep(POLL_INTERVAL);
        let Some(oldest) = renderings().first().copied() else { continue };
        let (start, started_at) = (usage(), Instant::now());
        loop {
            std::thread::sleep(POLL_INTERVAL);
            let (now, elapsed) = (usage(), started_at.elapsed());
            if !renderings().contains(&oldest) {
                break;
            }
            if now.memory_bytes.saturating_sub(start.memory_bytes) > max_bytes {
                return msg!("checker-rendering-memory", limit = bytes(max_bytes));
            }
            // CPU time includes other threads' work, and elapsed time includes a suspension.
            let spent = now.cpu_time.saturating_sub(start.cpu_time).min(elapsed);
            if spent.as_secs() >= seconds.into() {
                return msg!("checker-rendering-time", limit = seconds);
            }
        }
    }
}
