//! Mistral (<https://arxiv.org/abs/2310.06825>): Llama with a sliding window and without biases.

use serde_json::Value;

use super::{Description, Family, llama};
use crate::model::layer_spec::AttentionSpec;
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["mistral"], obeys_tokenizer_class: false, describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let sizes = llama::sizes(config)?;
    llama::decoder(config, &sizes, llama::gguf(), |_| {
        let attention = AttentionSpec { window: window(config), ..llama::attention(&sizes, false) };
        llama::layer(&sizes, attention, llama::mlp(&sizes, false))
    })
}

/// Reads `sliding_window`, where null means no window and only a missing key means the default.
pub fn window(config: &Value) -> Option<i64> {
    config.get("sliding_window").map_or(Some(4096), Value::as_i64)
}
