//! `summary.json`: the result of a finished run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::Split;
use crate::params::precision::Dtype;

/// Figures by name, such as `loss`. One that was not finite is left out.
pub type Metrics = BTreeMap<String, f64>;

/// A text task has the first, and any other the second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Speed {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_per_second: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub samples_per_second: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    pub format_version: u64,
    pub steps: u64,
    pub skipped_steps: u64,
    /// Steps only: no loading, evaluation or saving.
    pub train_seconds: f64,
    /// Of a text task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_tokens: Option<u64>,
    #[serde(flatten)]
    pub speed: Speed,
    /// The trainer's peak resident set; on a GPU, its peak allocation there.
    pub peak_memory_mib: u64,
    pub device: String,
    /// What `mixed_precision` resolved to. A run from before the `auto` setting has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precision: Option<Dtype>,
    /// What running the result needs: the base as quantized, plus the adapter.
    pub model_bytes: u64,
    /// What a quantized image model would need in float32.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub float_bytes: Option<u64>,
    /// The base's commit on the Hub, or a digest of its folder's weights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_version: Option<String>,
    /// The step whose weights are the result, where early stopping chose one.
    pub best_step: Option<u64>,
    /// The part of the data that the two evaluations scored.
    pub eval_split: Option<Split>,
    pub eval_before: Option<Metrics>,
    pub eval: Option<Metrics>,
}
