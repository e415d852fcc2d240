//! SmolLM3: Llama in which every fourth layer has no position embedding (NoPE).

use serde_json::{Value, json};

use super::{Description, Family, llama};
use crate::model::architecture::GgufSpec;
use crate::model::setting::{optional_size, size, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["smollm3"], describe, ..llama::FAMILY };

/// llama.cpp leaves out the rotation in every layer of this number, whatever the model says.
const NOPE_INTERVAL: usize = 4;

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "num_key_value_heads": 4, "max_position_embeddings": 32_768, "rope_theta": 2e6,
        "no_rope_layer_interval": NOPE_INTERVAL, "tie_word_embeddings": true,
    });
    let config = &with_defaults(config, defaults);
    let sizes = llama::sizes(config)?;
    let interval = size(config, "no_rope_layer_interval")? as usize;
    // Despite its name, this list has a 1 for each layer that does rotate.
    let rotates = |index: usize| match config["no_rope_layers"][index].as_i64() {
        Some(flag) => flag != 0,
        None => !(index + 1).is_multiple_of(interval),
    };
    let is_usual = |index: usize| rotates(index) != (index + 1).is_multiple_of(NOPE_INTERVAL);
    let gguf = GgufSpec {
        interleaves_rope: true,
        unsupported: (!(0..sizes.num_layers).all(is_usual)).then_some("no_rope_layers"),
        ..GgufSpec::new("smollm3")
    };
    let window = optional_size(config, "sliding_window")?;
    llama::decoder(config, &sizes, gguf, |index| {
        let slides = match config["layer_types"][index].as_str() {
            Some(kind) => kind == "sliding_attention",
            None => config["use_sliding_window"] == true && !rotates(index),
        };
        let mut attention = llama::attention(&sizes, config["attention_bias"] == true);
        attention.rope = attention.rope.filter(|_| rotates(index));
        attention.window = window.filter(|_| slides);
        llama::layer(&sizes, attention, llama::mlp(&sizes, config["mlp_bias"] == true))
    })
}
