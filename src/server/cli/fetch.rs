//! `nibble fetch` downloads a model or a dataset, and prints what the cache then holds as JSON.

use anyhow::Result;
use nibble::io::hub;
use nibble::msg;
use nibble::plan::fetch::Wanted;
use nibble::protocol::{Event, Phase, Record, RunState};
use nibble::util::i18n::Lang;

use super::progress::ProgressDisplay;

pub fn run(wanted: &Wanted, lang: Lang) -> Result<()> {
    hub::wait_out_outages(|notice| ProgressDisplay::new(Lang::from_env()).warn(&notice), || false);
    let mut display = ProgressDisplay::new(lang);
    let mut state = RunState::default();
    let mut current = String::new();
    let outcome = wanted.fetch(&mut |name, done, total| {
        if name != current {
            name.clone_into(&mut current);
            // The name comes from the hub, and a terminal would obey its control characters.
            let file = name.replace(char::is_control, " ");
            display.print(&msg!("fetch-file", file = file).render(lang));
        }
        state.apply(Record::now(Event::Phase { phase: Phase::Download, done, total }));
        display.show(&state);
    });
    display.finish(&state);
    let fetched = outcome?;
    fetched.warning.iter().for_each(|warning| display.warn(warning));
    super::print_json(&fetched)
}
