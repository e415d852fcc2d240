//! Phi-3 (<https://arxiv.org/abs/2404.14219>): Llama with fused projections and a sliding window.
//! LongRoPE and partial rotary embeddings are refused. The model's own dropout is not applied.

use serde_json::Value;

use super::{Description, Family, Sizes, llama};
use crate::model::architecture::GgufSpec;
use crate::model::layer_spec::{LinearSpec, Name};
use crate::model::rope::RopeSpec;
use crate::model::setting::{require, size, size_or, unsupported};
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["phi3"], obeys_tokenizer_class: false, describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let rope = RopeSpec::settings(config);
    require(rope, "rope_type", "default")?;
    require(rope, "type", "default").map_err(|_| unsupported("rope_scaling", &rope["type"]))?;
    for factor in [&rope["partial_rotary_factor"], &config["partial_rotary_factor"]] {
        if !factor.is_null() && factor.as_f64() != Some(1.0) {
            return Err(unsupported("partial_rotary_factor", factor));
        }
    }
    let sizes = Sizes {
        max_positions: size_or(config, "max_position_embeddings", 4096)?,
        norm_eps: config["rms_norm_eps"].as_f64().unwrap_or(1e-5),
        ..llama::sizes(config)?
    };
    let has_window = !config["sliding_window"].is_null();
    let window = has_window.then(|| size(config, "sliding_window")).transpose()?;
    // llama.cpp's converter always writes this key, with 0 for a model that has no window.
    let metadata = vec![("attention.sliding_window", window.unwrap_or(0) as u32)];
    let gguf = GgufSpec { metadata, rstrip_name: Some("phi3"), ..GgufSpec::new("phi3") };
    llama::decoder(config, &sizes, gguf, |_| {
        let mut attention = llama::attention(&sizes, false);
        attention.qkv = fuse(&attention.qkv, Name::with_gguf("self_attn.qkv_proj", "attn_qkv"));
        attention.window = window;
        let mut mlp = llama::mlp(&sizes, false);
        mlp.up = fuse(&mlp.up, Name::with_gguf("mlp.gate_up_proj", "ffn_up"));
        llama::layer(&sizes, attention, mlp)
    })
}

/// Describes one layer whose outputs are those of `parts`, side by side.
fn fuse(parts: &[LinearSpec], name: Name) -> Vec<LinearSpec> {
    let outputs = parts.iter().map(|part| part.outputs).sum();
    vec![LinearSpec::new(name, parts[0].inputs, outputs, false)]
}
