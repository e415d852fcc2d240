//! The JSON lines that the commands other than `run` write to standard output.

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use nibble::io::files::unwritable;
use nibble::protocol::{Answer, Phase};
use nibble::util::i18n::Message;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    println!("{}", serde_json::to_string(value)?);
    Ok(())
}

pub fn say(answer: Answer) -> Result<(), Message> {
    say_all(&[answer])
}

pub fn say_all(answers: &[Answer]) -> Result<(), Message> {
    let lines =
        String::from_iter(answers.iter().map(|answer| format!("{}\n", serde_json::json!(answer))));
    std::io::stdout()
        .write_all(lines.as_bytes())
        .map_err(|error| unwritable("stdout".as_ref(), error))
}

pub fn warn(message: Message) -> Result<(), Message> {
    say(Answer::Warning(message))
}

/// Prints throttled progress, so it is cheap enough to call for each row.
pub fn progress(phase: Phase, done: u64, total: u64) -> Result<(), Message> {
    thread_local!(static LAST: Cell<Option<(Phase, Instant)>> = const { Cell::new(None) });
    if LAST.get().is_some_and(|(last, at)| last == phase && at.elapsed() < PROGRESS_INTERVAL) {
        return Ok(());
    }
    LAST.set(Some((phase, Instant::now())));
    say(Answer::Progress { phase, done, total })
}
