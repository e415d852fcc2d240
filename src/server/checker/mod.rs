//! Runs checks and previews in a child process, the checker. They parse a user's files and run a
//! user's templates, either of which can exhaust the memory or the stack of a process.
//!
//! The checker is this same program. It reads a line with an operation's type and JSON, and answers
//! with one [`Report`] on each line. An empty line cancels the operation.

mod child;
mod failure;
mod operations;
mod process;

use std::sync::{LazyLock, Mutex};

use nibble::plan::preflight::CancelCheck;
use nibble::util::i18n::Message;
use nibble::util::limits::limits;
use nibble::util::stage::Stage;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::ServiceError;
use crate::gauges;
pub use child::{Batch, Handler, serve};
pub use failure::is_failure;
pub use operations::{Check, Inspect};
use process::Checker;

/// At most this many checkers wait for the next operation, each with the tokenizers that it has
/// cached.
const MAX_IDLE: usize = 2;

/// Returns how much memory one operation may take.
fn memory_limit() -> u64 {
    static TOTAL: LazyLock<u64> =
        LazyLock::new(|| gauges::memory().map_or(u64::MAX, |memory| memory.total));
    limits().check_memory(*TOTAL)
}

/// Work that opens a user's files. Each type is listed in `cli::checks::serve`.
pub trait Operation: Serialize + DeserializeOwned + Send + 'static {
    type Output: Serialize + DeserializeOwned + Send + 'static;

    /// Whether the operation may wait for any length of time, as it may where it holds up nobody
    /// else.
    const MAY_BLOCK: bool = false;

    /// Does the work, in the checker.
    fn run(self, check_cancelled: CancelCheck) -> Self::Output;
}

#[derive(Serialize, Deserialize)]
enum Report<T> {
    Stage(Stage),
    /// The parent prints this on its standard error.
    Notice(Message),
    /// A rendering of the chat template has passed a limit, and the checker exits.
    Overrun(Message),
    Done(T),
}

/// A pool of checkers.
#[derive(Default)]
pub struct Checkers {
    /// The last of these was used most recently, and is taken first.
    idle: Mutex<Vec<Checker>>,
}

impl Checkers {
    /// Runs an operation until it ends or `abandoned` completes. If the checker crashes or passes a
    /// limit, the error is at the field that is the likely cause.
    pub async fn run<O: Operation>(
        &self,
        operation: O,
        abandoned: impl Future<Output = ()>,
    ) -> Result<O::Output, ServiceError> {
        let idle = || self.idle.lock().expect("no holder panics");
        let reused = std::iter::from_fn(|| idle().pop()).find_map(Checker::if_reusable);
        let mut checker = reused.map_or_else(Checker::start, Ok)?;
        let output = checker.run(operation, abandoned).await?;
        if let Some(checker) = checker.if_reusable() {
            let mut idle = idle();
            idle.push(checker);
            if idle.len() > MAX_IDLE {
                idle.remove(0);
            }
        }
        Ok(output)
    }

    /// Ends the idle checkers, and waits until they have gone.
    pub async fn close(&self) {
        let idle = std::mem::take(&mut *self.idle.lock().expect("no holder panics"));
        for mut checker in idle {
            checker.end().await;
        }
    }
}
