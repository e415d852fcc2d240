//! The playground's loop, which takes one token from each answer in flight in turn.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};

use anyhow::Result;
use nibble::protocol::{Answer, NumberedQuestion};

use crate::inference::{Answers, InferenceModel};
use crate::runtime::failure;
use crate::runtime::stdout::say_all;

/// Reads questions from standard input on a thread. When the input ends, it kills the process,
/// whatever that is doing.
pub fn listen() -> Receiver<NumberedQuestion> {
    let (sender, questions) = channel();
    std::thread::spawn(move || {
        let lines = std::io::stdin().lines().map_while(Result::ok);
        lines
            .filter_map(|line| serde_json::from_str(&line).ok())
            .try_for_each(|asked| sender.send(asked).ok());
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
            .ok();
    });
    questions
}

pub fn serve(
    model: &dyn InferenceModel,
    questions: Receiver<NumberedQuestion>,
    folder: &Path,
) -> Result<()> {
    let mut in_flight: BTreeMap<u64, Answers> = BTreeMap::new();
    loop {
        let first = if in_flight.is_empty() { Some(questions.recv()?) } else { None };
        for NumberedQuestion { number, question } in first.into_iter().chain(questions.try_iter()) {
            in_flight.remove(&number);
            let begun =
                question.map(|question| failure::catching_panics(|| model.answer(question)));
            let or_failure = |error| Box::new(std::iter::once(Err(error))) as Answers;
            in_flight.extend(begun.map(|answers| (number, answers.unwrap_or_else(or_failure))));
        }
        // The answers go out in one write, so that the reader takes a core from the next step only once.
        let mut round = Vec::new();
        for (number, mut answers) in std::mem::take(&mut in_flight) {
            let next = failure::catching_panics(|| answers.next().expect("a result comes last"));
            let answer =
                next.unwrap_or_else(|error| Answer::Failed(failure::explain(&error, folder)));
            if !matches!(answer, Answer::Result(_) | Answer::Failed(_)) {
                in_flight.insert(number, answers);
            }
            // A reply that waits for memory has no text yet, and may still fail.
            let is_empty = matches!(&answer, Answer::Text(text) if text.is_empty())
                || matches!(&answer, Answer::Deltas(deltas) if deltas.is_empty());
            if !is_empty {
                round.push(Answer::To(number, answer.into()));
            }
        }
        say_all(&round)?;
    }
}
