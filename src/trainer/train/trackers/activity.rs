//! Tells the trainer whether a tracker's thread is still getting somewhere.

use std::sync::{Arc, Mutex};
use std::time::Instant;

/// Holds the time of a service's latest answer, or that of the next retry if one is planned.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<Instant>>);

impl Activity {
    pub fn starting_now() -> Activity {
        Activity(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn note(&self, time: Instant) {
        *self.0.lock().expect("no holder panics") = time;
    }

    pub fn latest(&self) -> Instant {
        *self.0.lock().expect("no holder panics")
    }
}
