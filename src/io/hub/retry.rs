//! Decides how long to wait before a request that the Hub could not serve is repeated.

use std::io::Write;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::msg;
use crate::util::i18n::Lang;

/// These are the pauses of `huggingface_hub`, in seconds, for a server that names none.
const PAUSES: [u64; 5] = [1, 2, 4, 8, 8];
/// A request waits this long in all while someone is waiting for a page.
const INTERACTIVE_BUDGET: Duration = Duration::from_secs(3);
/// A request of a job waits this long in all, which covers several of the Hub's rate limit windows.
const BATCH_BUDGET: Duration = Duration::from_secs(20 * 60);
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(100);

static IS_CANCELLED: OnceLock<Box<dyn Fn() -> bool + Send + Sync>> = OnceLock::new();

/// Makes this process wait minutes, and not seconds, for a Hub that is busy, and report each wait
/// on standard error. A wait ends early, and its request fails, once `is_cancelled` returns true.
pub fn wait_out_outages(is_cancelled: impl Fn() -> bool + Send + Sync + 'static) {
    IS_CANCELLED.get_or_init(|| Box::new(is_cancelled));
}

/// The retries of one request.
#[derive(Default)]
pub struct Backoff {
    retries: usize,
    waited: Duration,
}

impl Backoff {
    /// Waits for the next attempt, or returns false if there is to be none. `asked` is the pause
    /// that the server asked for.
    pub fn wait(&mut self, detail: &str, asked: Option<Duration>) -> bool {
        let Some(&usual) = PAUSES.get(self.retries) else { return false };
        let pause = asked.unwrap_or(Duration::from_secs(usual));
        self.retries += 1;
        self.waited = self.waited.saturating_add(pause);
        let is_cancelled = IS_CANCELLED.get();
        if self.waited > is_cancelled.map_or(INTERACTIVE_BUDGET, |_| BATCH_BUDGET) {
            return false;
        }
        if is_cancelled.is_some() {
            let notice = msg!("hub-retrying", detail = detail, seconds = pause.as_secs());
            writeln!(std::io::stderr(), "{}", notice.render(Lang::from_env())).ok();
        }
        let end = Instant::now() + pause;
        while !is_cancelled.is_some_and(|is_cancelled| is_cancelled()) {
            let Some(left) = end.checked_duration_since(Instant::now()) else { return true };
            std::thread::sleep(left.min(CANCEL_POLL_INTERVAL));
        }
        false
    }
}
