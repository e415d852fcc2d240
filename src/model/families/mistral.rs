//! Mistral (<https://arxiv.org/abs/2310.06825>): Llama with a sliding window and without biases.

use serde_json::Value;

use super::{Description, Family, llama};
use crate::model::layer_spec::AttentionSpec;
use crate::model::setting::optional_size;
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["mistral"], obeys_tokenizer_class: false, describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let sizes = llama::sizes(config)?;
    let window = window(config)?;
    llama::decoder(config, &sizes, llama::gguf(), |_| {
        let attention = AttentionSpec { window, ..llama::attention(&sizes, false) };
        llama::layer(&sizes, attention, llama::mlp(&sizes, false))
    })
}

/// Reads `sliding_window`, where null means no window and only a missing key means the default.
pub fn window(config: &Value) -> Result<Option<i64>, Message> {
    config.get("sliding_window").map_or(Ok(Some(4096)), |_| optional_size(config, "sliding_window"))
}
