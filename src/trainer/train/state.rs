//! All that a checkpoint holds besides tensors. Data order and dropout follow from the seed and the step.

use nibble::params::Params;
use nibble::params::precision::Dtype;
use nibble::protocol::{Metrics, Speed};
use serde::{Deserialize, Serialize};

use super::scaler::Scaler;
use crate::runtime::context::Context;

/// What the parameters point to. A resumed run must find the same there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub model: String,
    pub train_data: String,
    pub valid_data: Option<String>,
    pub test_data: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub steps: u64,
    pub tokens: u64,
    pub targets: u64,
    pub seconds: f64,
}

/// The steps since the last step event.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Window {
    pub totals: Totals,
    /// Over the steps whose loss was finite.
    pub loss_sum: f64,
    pub scored_targets: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub step: u64,
    /// Steps that changed the weights.
    pub updates: u64,
    pub bad_streak: u64,
    /// What `mixed_precision` resolved to.
    pub precision: Option<Dtype>,
    pub scaler: Option<Scaler>,
    pub totals: Totals,
    pub window: Window,
    pub peak_memory_mib: u64,
    pub evaluated_step: u64,
    pub evaluated_updates: u64,
    /// Of the part that `split` names.
    pub eval_before: Option<Metrics>,
    /// The latest validation.
    pub eval: Option<Metrics>,
    /// Kept only with early stopping.
    pub best: Option<Best>,
    pub evaluations_since_best: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Best {
    pub step: u64,
    pub metrics: Metrics,
}

impl Totals {
    pub fn speed(&self) -> Speed {
        let is_text = self.tokens > 0;
        Speed {
            tokens_per_second: is_text.then(|| self.tokens as f64 / self.seconds),
            samples_per_second: (!is_text).then(|| self.targets as f64 / self.seconds),
        }
    }

    fn add(&mut self, other: Totals) {
        self.steps += other.steps;
        self.tokens += other.tokens;
        self.targets += other.targets;
        self.seconds += other.seconds;
    }
}

impl State {
    pub fn new(params: &Params, context: Context) -> State {
        let precision = Some(context.budget.dtypes.dense(params));
        State { precision, scaler: Scaler::if_needed(params, context), ..State::default() }
    }

    pub fn record(&mut self, work: Totals, loss: f64) {
        self.step += 1;
        self.totals.add(work);
        self.window.totals.add(work);
        if loss.is_finite() {
            self.window.loss_sum += loss * work.targets as f64;
            self.window.scored_targets += work.targets;
        }
    }
}
