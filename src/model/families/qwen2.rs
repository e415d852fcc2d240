//! Qwen2 (<https://arxiv.org/abs/2407.10671>): Llama with biases on the queries, keys and values,
//! and an optional sliding window in some layers.

use serde_json::Value;

use super::{Description, Family, llama, mistral};
use crate::model::architecture::GgufSpec;
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["qwen2"], obeys_tokenizer_class: false, describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let sizes = llama::sizes(config)?;
    let window = window(config)?;
    llama::decoder(config, &sizes, GgufSpec::new("qwen2"), |index| {
        let mut attention = llama::attention(&sizes, true);
        attention.output.has_bias = false;
        attention.window = window.filter(|_| slides(config, index));
        llama::layer(&sizes, attention, llama::mlp(&sizes, false))
    })
}

/// Reads `sliding_window`, which applies only under `use_sliding_window`.
pub fn window(config: &Value) -> Result<Option<i64>, Message> {
    if config["use_sliding_window"] == true { mistral::window(config) } else { Ok(None) }
}

/// Returns whether the layer at `index` has the sliding window, if the model has one.
pub fn slides(config: &Value, index: usize) -> bool {
    match config["layer_types"][index].as_str() {
        Some(kind) => kind == "sliding_attention",
        None => index as i64 >= config["max_window_layers"].as_i64().unwrap_or(28),
    }
}
