//! The parent's side of one checker, which starts it, talks to it and enforces its limits.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use nibble::util::i18n::Lang;
use nibble::util::limits::limits;
use nibble::util::stage::Stage;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::failure::{Failure, cannot_start};
use super::usage::{ProcessUsage, memory_limit};
use super::{Operation, Report};
use crate::error::ServiceError;
use crate::trainer;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A cancelled operation has this long to return. If it does, its checker's cache is not lost.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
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
        // A checker that cannot read this has ended, and its exit says why.
        self.input.write_all(request.as_bytes()).await.ok();

        let mut stage = Stage::default();
        let cancel = async {
            abandoned.await;
            self.input.write_all(b"\n").await.ok();
            sleep(GRACE_PERIOD).await;
        };
        let failure = tokio::select! {
            reply = read_reply(&mut self.output, &mut stage) => match reply? {
                Reply::Done(output) => return Ok(output),
                Reply::TooLarge => Failure::MemoryLimit,
                Reply::Ended => {
                    let status = self.child.wait().await?;
                    Failure::of_exit(status, &String::from_utf8_lossy(&(&mut self.stderr).await?))
                }
            },
            failure = watch_limits(self.pid, start) => failure,
            () = cancel => Failure::Interrupted,
        };
        self.end().await;
        Err(failure.at(stage))
    }

    pub async fn end(&mut self) {
        self.child.kill().await.ok();
    }
}

enum Reply<T> {
    Done(T),
    TooLarge,
    Ended,
}

/// Reads reports up to the operation's output, and keeps the latest stage in `stage`.
async fn read_reply<T: serde::de::DeserializeOwned>(
    output: &mut BufReader<ChildStdout>,
    stage: &mut Stage,
) -> io::Result<Reply<T>> {
    // The parent holds a few copies of the output while it builds its response.
    let max_bytes = memory_limit() / 8;
    loop {
        let mut line = Vec::new();
        let length = (&mut *output).take(max_bytes).read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") {
            return Ok(if length as u64 == max_bytes { Reply::TooLarge } else { Reply::Ended });
        }
        match serde_json::from_slice(&line)? {
            Report::Stage(next) => *stage = next,
            Report::Notice(notice) => eprintln!("{}", notice.render(Lang::from_env())),
            Report::Done(output) => return Ok(Reply::Done(output)),
        }
    }
}

/// Returns once the process has passed a limit.
///
/// The memory that it held at the `start` is its cache, and does not count. Time is CPU time since
/// the last read or write, so neither a slow download nor the size of a file counts.
async fn watch_limits(pid: u32, start: ProcessUsage) -> Failure {
    let time_limit = Duration::from_secs(limits().max_check_time.into());
    let mut at_last_io = start;
    loop {
        sleep(POLL_INTERVAL).await;
        let now = ProcessUsage::of(pid);
        if now.memory_bytes.saturating_sub(start.memory_bytes) > memory_limit() {
            return Failure::MemoryLimit;
        }
        if now.io_bytes != at_last_io.io_bytes {
            at_last_io = now;
        } else if now.cpu_time.saturating_sub(at_last_io.cpu_time) > time_limit {
            return Failure::TimeLimit;
        }
    }
}
