//! Decides how long to wait before a request that a hub could not serve is repeated.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::msg;
use crate::util::i18n::Message;

/// These are the pauses of `huggingface_hub`, in seconds, for a server that names none.
const PAUSES: [u64; 5] = [1, 2, 4, 8, 8];
/// A request waits this long in all while someone is waiting for a page.
const INTERACTIVE_BUDGET: Duration = Duration::from_secs(3);
/// A request of a job waits this long in all, which covers several of the Hub's rate limit windows.
const BATCH_BUDGET: Duration = Duration::from_secs(20 * 60);
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(100);

static BATCH_HOOKS: OnceLock<BatchHooks> = OnceLock::new();

struct BatchHooks {
    on_wait: fn(Message),
    is_cancelled: Box<dyn Fn() -> bool + Send + Sync>,
}

/// Makes this process wait minutes, and not seconds, for a hub that is busy. `on_wait` is told of
/// each wait. A wait ends early, and its request fails, once `is_cancelled` returns true.
pub fn wait_out_outages(
    on_wait: fn(Message),
    is_cancelled: impl Fn() -> bool + Send + Sync + 'static,
) {
    BATCH_HOOKS.get_or_init(|| BatchHooks { on_wait, is_cancelled: Box::new(is_cancelled) });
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
        let hooks = BATCH_HOOKS.get();
        if self.waited > hooks.map_or(INTERACTIVE_BUDGET, |_| BATCH_BUDGET) {
            return false;
        }
        if let Some(hooks) = hooks {
            (hooks.on_wait)(msg!("hub-retrying", detail = detail, seconds = pause.as_secs()));
        }
        let end = Instant::now() + pause;
        while !hooks.is_some_and(|hooks| (hooks.is_cancelled)()) {
            let Some(left) = end.checked_duration_since(Instant::now()) else { return true };
            std::thread::sleep(left.min(CANCEL_POLL_INTERVAL));
        }
        false
    }
}
