//! The checker's own side, which reads operations from standard input and runs them.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result};
use nibble::io::hub;
use nibble::msg;
use nibble::plan::preflight::CancelCheck;
use nibble::util::limits::limits;
use nibble::util::{stage, watchdog};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Operation, Report};

/// No thread that renders a template in a trainer has a smaller stack, so a template that passes
/// its check does not overflow there.
const STACK_BYTES: usize = 2 << 20;
/// One rendering of a chat template may take this much, or a quarter of a larger
/// `--max-check-memory`. It is then ended, and blamed, before the whole check is.
const RENDERING_BYTES: u64 = 256 << 20;

/// Runs the operations of one type.
pub struct Handler {
    name: &'static str,
    run: fn(&str, CancelCheck) -> Result<()>,
}

impl Handler {
    pub fn of<O: Operation>() -> Handler {
        Handler {
            name: std::any::type_name::<O>(),
            run: |json, check_cancelled| {
                send(&Report::Done(serde_json::from_str::<O>(json)?.run(check_cancelled)))
            },
        }
    }
}

/// An operation of the command line, which waits out the Hub's rate limit as a trainer does.
#[derive(Serialize, Deserialize)]
pub struct Batch<O>(pub O);

impl<O: Operation> Operation for Batch<O> {
    type Output = O::Output;
    const MAY_BLOCK: bool = true;

    fn run(self, check_cancelled: CancelCheck) -> O::Output {
        // The checker ends with the command, so nothing else has to cancel a wait.
        hub::wait_out_outages(|notice| drop(send(&Report::<()>::Notice(notice))), || false);
        self.0.run(check_cancelled)
    }
}

fn send(report: &Report<impl Serialize>) -> Result<()> {
    let mut output = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut output, report)?;
    writeln!(output)?;
    Ok(output.flush()?)
}

/// Runs operations until standard input closes, as it does when the parent ends.
pub fn serve(handlers: &[Handler]) -> Result<()> {
    // A crash is an expected outcome here, and a core dump would delay its report.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // When the machine or its cgroup runs out of memory, the OOM killer takes this process first.
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
    std::fs::write("/proc/self/comm", "nibble-checker").ok();
    stage::listen(|stage| drop(send(&Report::<()>::Stage(stage))));
    let max_bytes = limits().max_check_memory.map_or(0, |bytes| bytes / 4).max(RENDERING_BYTES);
    watchdog::start(max_bytes, 1, |reason| drop(send(&Report::<()>::Overrun(reason))))?;

    let mut cancelled = CancellationToken::new();
    for line in io::stdin().lines() {
        let line = line?;
        let Some((name, json)) = line.split_once(' ') else {
            cancelled.cancel();
            continue;
        };
        let handler = handlers.iter().find(|handler| handler.name == name);
        let run = handler.with_context(|| format!("{name} has no handler"))?.run;
        stage::reset();
        cancelled = CancellationToken::new();
        let (json, cancelled) = (json.to_owned(), cancelled.clone());
        let check_cancelled =
            move || if cancelled.is_cancelled() { Err(msg!("run-stopped")) } else { Ok(()) };
        // A tokenizer leaves its cache of words on each thread that used it, so each operation gets
        // a thread that ends with it.
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let work = || run(&json, &check_cancelled).inspect_err(|error| eprintln!("{error:#}"));
            if !matches!(catch_unwind(AssertUnwindSafe(work)), Ok(Ok(()))) {
                std::process::exit(1);
            }
        })?;
    }
    Ok(())
}
