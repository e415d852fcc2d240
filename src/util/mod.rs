//! Helpers that know nothing of training.

pub mod env;
pub mod error;
pub mod i18n;
pub mod limits;
pub mod random;
pub mod stage;
pub mod usage;
pub mod watchdog;
