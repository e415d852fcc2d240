//! Shows a run's progress on standard error, as a bar on a terminal and as an occasional line in a
//! log.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use nibble::msg;
use nibble::protocol::{Phase, Progress, RunState};
use nibble::util::i18n::{Lang, Message};

use crate::wording;

const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct ProgressDisplay {
    lang: Lang,
    bar: ProgressBar,
    /// These messages have been printed, and are not printed again.
    printed: Vec<Message>,
    last_line: Option<(Option<Phase>, Instant)>,
}

impl ProgressDisplay {
    pub fn new(lang: Lang) -> ProgressDisplay {
        let style = ProgressStyle::with_template("{bar:24} {wide_msg}").expect("a valid template");
        ProgressDisplay {
            lang,
            bar: ProgressBar::new(1).with_style(style),
            printed: Vec::new(),
            last_line: None,
        }
    }

    pub fn say(&mut self, message: &Message) {
        if !self.printed.contains(message) {
            self.printed.push(message.clone());
            self.print(&message.render(self.lang));
        }
    }

    pub fn warn(&mut self, message: &Message) {
        self.say(&msg!("cli-warning", message = message.clone()));
    }

    pub fn show(&mut self, state: &RunState) {
        self.print_new_messages(state);
        self.show_progress(&state.progress);
    }

    pub fn show_progress(&mut self, progress: &Progress) {
        let line = wording::activity(progress, self.lang).join(" · ");
        if !self.bar.is_hidden() {
            self.bar.set_length(progress.phase_total.max(1));
            self.bar.set_position(progress.phase_done);
            self.bar.set_message(line);
        } else if !line.is_empty()
            && self
                .last_line
                .is_none_or(|(phase, at)| phase != progress.phase || at.elapsed() > LINE_INTERVAL)
        {
            self.last_line = Some((progress.phase, Instant::now()));
            self.print(&line);
        }
    }

    pub fn finish(&mut self, state: &RunState) {
        self.print_new_messages(state);
        self.bar.finish_and_clear();
        if let (Some(before), Some(after)) = (&state.sample_before, &state.sample_after) {
            // Generated text may hold control characters, which a terminal would obey.
            let safe = |text: Option<&String>| {
                text.map(|text| text.replace(char::is_control, " ")).unwrap_or_default()
            };
            let prompt = safe(Some(&after.prompt));
            let before = safe(before.outputs.first());
            let after = safe(after.outputs.first());
            self.say(&msg!("cli-sample", prompt = prompt, before = before, after = after));
        }
    }

    fn print_new_messages(&mut self, state: &RunState) {
        if let Some((device, precision)) =
            state.progress.device.as_ref().zip(state.progress.precision)
        {
            self.say(&msg!("cli-device", device = device, precision = precision.to_string()));
        }
        state.warnings.iter().for_each(|warning| self.warn(warning));
    }

    /// Prints a result on standard output, and returns false once that is closed.
    pub fn print_result(&self, value: &serde_json::Value) -> bool {
        self.bar.suspend(|| writeln!(std::io::stdout(), "{value}").is_ok())
    }

    /// Prints on standard error. Write errors are ignored, since a closed terminal must not end the
    /// run.
    pub fn print(&self, line: &str) {
        self.bar.suspend(|| writeln!(std::io::stderr(), "{line}").ok());
    }
}
