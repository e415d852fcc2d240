//! Reports which input a process is reading. If the process crashes or passes a limit, its parent
//! can then name the parameter that is the likely cause.

use std::sync::{LazyLock, Mutex, OnceLock};

use serde::{Deserialize, Serialize};

static LISTENER: OnceLock<fn(Stage)> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Input {
    Data,
    /// A model's configuration and tokenizer are being read.
    Model,
    Template,
}

#[derive(Clone, Serialize, Deserialize)]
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
        reset();
    }
}

/// Reports the default stage.
pub fn reset() {
    let Stage { input, field } = Stage::default();
    report(input, &field);
}

/// Passes each later stage to `listener`. Without a listener, nothing is reported.
pub fn listen(listener: fn(Stage)) {
    LISTENER.get_or_init(|| listener);
}

/// Reports a stage that lasts until the next one is reported. The listener is told only of a
/// change, so this may be called for every row.
pub fn report(input: Input, field: &str) {
    static CURRENT: LazyLock<Mutex<Stage>> = LazyLock::new(Mutex::default);
    let Some(listener) = LISTENER.get() else { return };
    let mut current = CURRENT.lock().expect("no holder panics");
    if current.input != input || current.field != field {
        *current = Stage { input, field: field.to_owned() };
        listener(current.clone());
    }
}

/// Reports a stage that lasts until the guard is dropped.
pub fn enter(input: Input, field: &str) -> StageGuard {
    report(input, field);
    StageGuard
}
