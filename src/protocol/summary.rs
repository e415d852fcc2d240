//! Describes `summary.json`, the result of a finished run.

use std::collections::BTreeMap;

use jiff::ZonedDateTime;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::params::precision::Dtype;
use crate::params::{ReaderVersion, Split};

/// Holds metrics by name, such as `loss`. One that was not finite is left out.
pub type Metrics = BTreeMap<String, f64>;

/// A text task reports tokens per second, and any other task samples per second.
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
    /// This counts the steps only, without loading, evaluation or saving.
    pub train_seconds: f64,
    /// Only a text task counts tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_tokens: Option<u64>,
    #[serde(flatten)]
    pub speed: Speed,
    /// This is the trainer's peak resident set, or on a GPU its peak allocation there.
    pub peak_memory_mib: u64,
    pub device: String,
    /// `mixed_precision` resolved to this. A run from before the `auto` setting has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub precision: Option<Dtype>,
    /// This is the size of the base as quantized, plus the adapter. For `qat`, it is the size of the exported model.
    pub model_bytes: u64,
    /// One process held this much between steps: its weights, the optimizer's state and the EMA.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_bytes: Option<u64>,
    /// A quantized image model would have this size in float32.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub float_bytes: Option<u64>,
    /// This is the base's commit on the Hub, or a digest of its folder's weights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_version: Option<String>,
    /// The run read its data by this version of the rules. A run that has none used the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub reader_version: Option<ReaderVersion>,
    /// A chat template that prints the date took this for the present time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub template_time: Option<ZonedDateTime>,
    /// Early stopping chose this step's weights as the result.
    pub best_step: Option<u64>,
    /// The two evaluations scored this split.
    pub eval_split: Option<Split>,
    /// This is a hash of the scored rows, as the model read them. Jobs with the same one were scored alike.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval_rows_hash: Option<String>,
    pub eval_before: Option<Metrics>,
    pub eval: Option<Metrics>,
}
