//! Explains why a checker ended without an answer.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nibble::msg;
use nibble::util::error::FieldError;
use nibble::util::i18n::{ErrorKind, Message, bytes};
use nibble::util::limits::limits;
use nibble::util::stage::{Input, Stage};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use super::memory_limit;
use crate::error::ServiceError;
use crate::trainer::has_overflowed_stack;

pub enum Failure {
    MemoryLimit,
    TimeLimit,
    /// The process neither computed, read nor wrote for this many seconds.
    Blocked(u64),
    /// One rendering of the chat template passed a limit.
    Overrun(Message),
    /// The system refused an allocation, or its OOM killer ended the process.
    OutOfMemory,
    StackOverflow,
    Crash(String),
    /// The checker was told to stop, which says nothing about its input.
    Interrupted,
}

/// What a checker has reported of the inputs of one operation.
#[derive(Default)]
pub struct Stages {
    current: Stage,
    /// This is the stage in which the chat template was loaded. It runs again for each row.
    template: Option<Stage>,
}

impl Stages {
    pub fn push(&mut self, stage: Stage) {
        if stage.input == Input::Template {
            self.template = Some(stage.clone());
        }
        self.current = stage;
    }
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
            _ if has_overflowed_stack(stderr) => Failure::StackOverflow,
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

    /// Blames the input that the checker was reading, or the template that it ran on that input.
    pub fn at(self, Stages { current, template }: Stages) -> ServiceError {
        let is_suspect = |template: &Stage| match self {
            Failure::Overrun(_) => true,
            // Rows are limited in size and depth, so a job's own template is the likelier cause.
            Failure::StackOverflow | Failure::TimeLimit => template.field == "chat_template",
            _ => false,
        };
        let Stage { input, field } = template.filter(is_suspect).unwrap_or(current);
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
            Failure::Blocked(seconds) => {
                msg!("checker-blocked", activity = activity, limit = seconds)
                    .with_kind(ErrorKind::Unavailable)
            }
            Failure::Overrun(reason) => reason,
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
