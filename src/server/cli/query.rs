//! `nibble eval`, `predict` and `export` each send one query to a trainer and print its answers.

use anyhow::Result;
use nibble::io::files::absolute;
use nibble::params::{Request, Values};
use nibble::protocol::{Action, Answer, Event, Query, Record, RunState};
use nibble::util::i18n::Lang;

use super::progress::ProgressDisplay;
use crate::trainer;

pub fn run(result: &str, device: &str, action: Action, lang: Lang) -> Result<u8> {
    let (params, diagnostics) =
        Request::new(Values::from_iter([("device".to_owned(), device.into())])).resolve();
    if let Some(error) = diagnostics.errors.into_iter().find(|error| error.field == "device") {
        return Err(error.into());
    }
    let query = Query { result: absolute(result), device: params.device.device, action };
    let mut display = ProgressDisplay::new(lang);
    let mut state = RunState::default();
    let outcome = trainer::ask(&query, |answer| {
        match answer {
            // A reader that has seen enough, as `head` does, ends the work.
            Answer::Result(value) => return display.print_result(&value),
            Answer::Warning(message) => display.warn(&message),
            Answer::Progress { phase, done, total } => {
                state.apply(Record::now(Event::Phase { phase, done, total }));
                display.show(&state);
            }
            _ => {}
        }
        true
    });
    display.finish(&state);
    Ok(outcome.map(|()| 0)?)
}
