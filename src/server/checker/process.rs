//! The parent's side of one checker, which starts it, talks to it and enforces its limits.
//!
//! `setrlimit` cannot enforce them. It counts address space, of which each file decoder reserves
//! far more than it touches, and CPU time over the whole life of a process.

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nibble::util::i18n::Lang;
use nibble::util::limits::limits;
use nibble::util::usage::{ProcessUsage, io_bytes};
use nibble::util::watchdog;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::failure::{Failure, Stages, cannot_start};
use super::{Operation, Report, memory_limit};
use crate::error::ServiceError;
use crate::trainer;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A cancelled operation has this long to return. If it does, its checker's cache is not lost.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// An operation may be blocked for this many times `--max-check-time`.
const BLOCKED_FACTOR: u32 = 5;
const MAX_STDERR_BYTES: u64 = 16 << 10;

/// Dropping this kills the process.
pub struct Checker {
    child: Child,
    pid: u32,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    stderr: JoinHandle<Vec<u8>>,
    /// These variables gave the process its limits on data and its allowed paths.
    variables: Vec<(&'static str, String)>,
}

impl Checker {
    pub fn start() -> Result<Checker, ServiceError> {
        let variables = Vec::from_iter(trainer::variables());
        // This path leads to the running program even after an upgrade has replaced its file.
        let mut child = Command::new("/proc/self/exe")
            .arg0("nibble")
            .arg("checker")
            .envs(variables.clone())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| ServiceError::Unavailable(cannot_start(error)))?;
        let mut stderr = child.stderr.take().expect("it was piped").take(MAX_STDERR_BYTES);
        Ok(Checker {
            pid: child.id().expect("it has not been waited for"),
            input: child.stdin.take().expect("it was piped"),
            output: BufReader::new(child.stdout.take().expect("it was piped")),
            stderr: tokio::spawn(async move {
                let mut text = Vec::new();
                stderr.read_to_end(&mut text).await.ok();
                text
            }),
            child,
            variables,
        })
    }

    /// Returns the checker unless it has ended, holds much memory, or was started under other
    /// allowed paths than those in force now.
    pub fn if_reusable(mut self) -> Option<Checker> {
        let is_reusable = matches!(self.child.try_wait(), Ok(None))
            && ProcessUsage::of(self.pid).memory_bytes <= memory_limit() / 4 * 3
            && trainer::variables().eq(self.variables.iter().cloned());
        is_reusable.then_some(self)
    }

    /// Runs one operation. After an error, the process has ended.
    pub async fn run<O: Operation>(
        &mut self,
        operation: O,
        abandoned: impl Future<Output = ()>,
    ) -> Result<O::Output, ServiceError> {
        let start = ProcessUsage::of(self.pid);
        let name = std::any::type_name::<O>();
        let request = format!("{name} {}\n", serde_json::to_string(&operation)?);
        let mut stages = Stages::default();
        let send_then_cancel = async {
            // A checker that cannot read this has ended, and its exit says why.
            self.input.write_all(request.as_bytes()).await.ok();
            abandoned.await;
            self.input.write_all(b"\n").await.ok();
            sleep(GRACE_PERIOD).await;
        };
        let failure = tokio::select! {
            reply = read_reply(&mut self.output, &mut stages) => match reply? {
                Reply::Done(output) => return Ok(output),
                Reply::Failed(failure) => failure,
                Reply::Ended => {
                    let status = self.child.wait().await?;
                    Failure::of_exit(status, &String::from_utf8_lossy(&(&mut self.stderr).await?))
                }
            },
            failure = watch_limits(self.pid, start, O::MAY_BLOCK) => failure,
            () = send_then_cancel => Failure::Interrupted,
        };
        self.end().await;
        Err(failure.at(stages))
    }

    pub async fn end(&mut self) {
        self.child.kill().await.ok();
    }
}

enum Reply<T> {
    Done(T),
    Failed(Failure),
    Ended,
}

/// Reads reports up to the operation's output, and records the stages.
async fn read_reply<T: serde::de::DeserializeOwned>(
    output: &mut BufReader<ChildStdout>,
    stages: &mut Stages,
) -> io::Result<Reply<T>> {
    // The parent holds a few copies of the output while it builds its response.
    let max_bytes = memory_limit() / 8;
    loop {
        let mut line = Vec::new();
        let length = (&mut *output).take(max_bytes).read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") {
            let is_too_large = length as u64 == max_bytes;
            return Ok(if is_too_large {
                Reply::Failed(Failure::MemoryLimit)
            } else {
                Reply::Ended
            });
        }
        match serde_json::from_slice(&line)? {
            Report::Stage(stage) => stages.push(stage),
            Report::Overrun(reason) => return Ok(Reply::Failed(Failure::Overrun(reason))),
            Report::Notice(notice) => eprintln!("{}", notice.render(Lang::from_env())),
            Report::Done(output) => return Ok(Reply::Done(output)),
        }
    }
}

/// Returns once the process has passed a limit.
///
/// The memory that it held at the `start` is its cache, and does not count. Time is CPU time since
/// the last read or write, so neither a slow download nor the size of a file counts.
async fn watch_limits(pid: u32, start: ProcessUsage, may_block: bool) -> Failure {
    let time_limit = Duration::from_secs(limits().max_check_time.into());
    let blocked_limit = time_limit * BLOCKED_FACTOR;
    let (mut last_io_bytes, mut cpu_at_last_io) = (0, start.cpu_time);
    let (mut active_at, mut cpu_when_active) = (Instant::now(), start.cpu_time);
    loop {
        sleep(POLL_INTERVAL).await;
        let ProcessUsage { memory_bytes, cpu_time } = ProcessUsage::of(pid);
        if memory_bytes.saturating_sub(start.memory_bytes) > memory_limit() {
            return Failure::MemoryLimit;
        }
        // The checker's watchdog reads `/proc` and uses a little CPU time, which is no progress.
        let io_bytes = io_bytes(pid, watchdog::THREAD_NAME);
        let has_done_io = std::mem::replace(&mut last_io_bytes, io_bytes) != io_bytes;
        let has_computed = cpu_time.saturating_sub(cpu_when_active) > time_limit / 10;
        if has_done_io {
            cpu_at_last_io = cpu_time;
        } else if cpu_time.saturating_sub(cpu_at_last_io) > time_limit {
            return Failure::TimeLimit;
        }
        if has_done_io || has_computed {
            (active_at, cpu_when_active) = (Instant::now(), cpu_time);
        } else if !may_block && active_at.elapsed() > blocked_limit {
            return Failure::Blocked(blocked_limit.as_secs());
        }
    }
}
