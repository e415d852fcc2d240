//! Explains why a checker ended without an answer.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nibble::msg;
use nibble::util::error::FieldError;
use nibble::util::i18n::{ErrorKind, Message, bytes};
use nibble::util::limits::limits;
use nibble::util::stage::{Input, Stage};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use super::usage::memory_limit;
use crate::error::ServiceError;

pub enum Failure {
    MemoryLimit,
    TimeLimit,
    /// The system refused an allocation, or its OOM killer ended the process.
    OutOfMemory,
    StackOverflow,
    Crash(String),
    /// The checker was told to stop, which says nothing about its input.
    Interrupted,
}

/// Returns whether an error says that a checker crashed or passed a limit.
pub fn is_failure(error: &FieldError) -> bool {
    error.message.key.starts_with("checker-")
}

pub fn cannot_start(error: impl ToString) -> Message {
    msg!("checker-cannot-start", detail = error.to_string()).with_kind(ErrorKind::Unavailable)
}

impl Failure {
    /// Classifies an exit. Rust aborts alike on a stack overflow and on a failed allocation, and
    /// only its words on standard error tell the two apart.
    pub fn of_exit(status: ExitStatus, stderr: &str) -> Failure {
        match status.signal() {
            _ if stderr.contains("overflowed its stack") => Failure::StackOverflow,
            _ if stderr.contains("memory allocation of") => Failure::OutOfMemory,
            Some(SIGKILL) => Failure::OutOfMemory,
            Some(SIGHUP | SIGINT | SIGTERM) => Failure::Interrupted,
            _ => {
                let lines = stderr.lines().filter(|line| !line.starts_with("note:"));
                let words = Vec::from_iter(lines.flat_map(str::split_whitespace)).join(" ");
                let detail = if words.is_empty() { status.to_string() } else { words };
                Failure::Crash(detail.chars().take(300).collect())
            }
        }
    }

    /// Blames the input that the checker was reading.
    pub fn at(self, Stage { input, field }: Stage) -> ServiceError {
        let (activity, remedy) = match input {
            Input::Data => (msg!("activity-data"), msg!("remedy-data")),
            Input::Model => (msg!("activity-model"), msg!("remedy-model")),
            Input::Template => (msg!("activity-template"), msg!("remedy-template")),
        };
        let message = match self {
            Failure::MemoryLimit => {
                let limit = bytes(memory_limit());
                msg!("checker-memory-limit", activity = activity, remedy = remedy, limit = limit)
            }
            Failure::TimeLimit => {
                let limit = limits().max_check_time;
                msg!("checker-time-limit", activity = activity, remedy = remedy, limit = limit)
            }
            Failure::OutOfMemory => {
                msg!("checker-out-of-memory", activity = activity, remedy = remedy)
            }
            Failure::StackOverflow => {
                msg!("checker-stack-overflow", activity = activity, remedy = remedy)
            }
            Failure::Crash(detail) => {
                msg!("checker-crashed", activity = activity, remedy = remedy, detail = detail)
            }
            Failure::Interrupted => return ServiceError::Unavailable(msg!("checker-interrupted")),
        };
        ServiceError::at(&field, message)
    }
}
