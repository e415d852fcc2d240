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
    llama::decoder(config, &sizes, GgufSpec::new("qwen2"), |index| {
        let mut attention = llama::attention(&sizes, true);
        attention.output.has_bias = false;
        attention.window = window(config, index);
        llama::layer(&sizes, attention, llama::mlp(&sizes, false))
    })
}

/// Returns the sliding window of the layer at `index`, if that layer has one.
pub fn window(config: &Value, index: usize) -> Option<i64> {
    let slides = match config["layer_types"][index].as_str() {
        Some(kind) => kind == "sliding_attention",
        None => index as i64 >= config["max_window_layers"].as_i64().unwrap_or(28),
    };
    mistral::window(config).filter(|_| slides && config["use_sliding_window"] == true)
}
