//! Keeps the time that a run's chat template prints.
//!
//! Some templates, such as Llama 3.2's, write today's date into every chat. A run can resume only on
//! the same tokens, so it keeps the time at which it began.

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use nibble::protocol::{Event, EventReader, RunFolder};

/// Returns the time that the run has stored, and stores it first if it has none.
pub fn template_time(folder: &RunFolder) -> Result<ZonedDateTime> {
    if let Some(stored) = folder.read_template_time() {
        return Ok(stored);
    }
    // A run that has checkpoints and no stored time took its time from the trainer that wrote them.
    let mut events = EventReader::new(folder.events(), 0);
    let started = events
        .drain()
        .take_while(|record| !matches!(record.event, Event::Checkpoint { .. }))
        .filter(|record| matches!(record.event, Event::Started { .. }))
        .last();
    let time = started
        .map_or(Ok(Timestamp::now()), |record| Timestamp::from_second(record.time as i64))?;
    // A fixed offset reads back the same on a machine in another time zone.
    let time = time.to_zoned_datetime(TimeZone::fixed(TimeZone::system().to_offset(time)));
    folder.write_template_time(&time)?;
    Ok(time)
}
