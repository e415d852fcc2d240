//! Reports which input a process is reading. If the process crashes or passes a limit, its parent
//! can then name the parameter that is the likely cause.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

static LISTENER: OnceLock<fn(Stage)> = OnceLock::new();

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Input {
    Data,
    /// A model's configuration and tokenizer are being read.
    Model,
    Template,
}

#[derive(Serialize, Deserialize)]
pub struct Stage {
    pub input: Input,
    /// This parameter names the input.
    pub field: String,
}

impl Default for Stage {
    fn default() -> Stage {
        Stage { input: Input::Data, field: "data_path".to_owned() }
    }
}

/// Dropping this guard reports the default stage, which is the training data.
#[must_use]
pub struct StageGuard;

impl Drop for StageGuard {
    fn drop(&mut self) {
        if let Some(listener) = LISTENER.get() {
            listener(Stage::default());
        }
    }
}

/// Passes each later stage to `listener`. Without a listener, nothing is reported.
pub fn listen(listener: fn(Stage)) {
    LISTENER.get_or_init(|| listener);
}

/// Reports a stage that lasts until the next one is reported.
pub fn report(input: Input, field: &str) {
    if let Some(listener) = LISTENER.get() {
        listener(Stage { input, field: field.to_owned() });
    }
}

/// Reports a stage that lasts until the guard is dropped.
pub fn enter(input: Input, field: &str) -> StageGuard {
    report(input, field);
    StageGuard
}
