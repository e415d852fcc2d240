//! The subcommands of `nibble-trainer`.

pub mod doctor;
mod job;
pub mod query;
pub mod rates;
pub mod run;
mod snapshot;
