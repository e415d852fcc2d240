//! Phi-3 (<https://arxiv.org/abs/2404.14219>): Llama with fused projections and a sliding window.
//! Phi-3.5 and Phi-4-mini add LongRoPE and a partial rotation. The model's own dropout is not applied.

use serde_json::{Value, json};

use super::{Description, Family, Sizes, llama};
use crate::model::architecture::{GgufSpec, GgufValue};
use crate::model::layer_spec::{LinearSpec, MlpSpec, Name};
use crate::model::setting::{optional_size, size_or, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["phi3"], obeys_tokenizer_class: false, describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let mut config = with_defaults(config, json!({"original_max_position_embeddings": 4096}));
    // Early checkpoints have other names for LongRoPE.
    if ["su", "yarn"].iter().any(|name| config["rope_scaling"]["type"] == *name) {
        config["rope_scaling"]["rope_type"] = "longrope".into();
    }
    let config = &config;
    let sizes = Sizes {
        max_positions: size_or(config, "max_position_embeddings", 4096)?,
        norm_eps: config["rms_norm_eps"].as_f64().unwrap_or(1e-5),
        ..llama::sizes(config)?
    };
    let window = optional_size(config, "sliding_window")?;
    // llama.cpp's converter always writes this key, with 0 for a model that has no window.
    let metadata = vec![("attention.sliding_window", GgufValue::Count(window.unwrap_or(0) as u32))];
    let gguf = GgufSpec { metadata, rstrip_name: Some("phi3"), ..GgufSpec::new("phi3") };
    let rope = llama::partial_rope(config, &sizes)?;
    let decoder = llama::body(config, &sizes, gguf, vec![rope], |_| {
        let mut attention = llama::attention(&sizes, false);
        attention.qkv = fuse(&attention.qkv, Name::with_gguf("self_attn.qkv_proj", "attn_qkv"));
        attention.window = window;
        llama::layer(&sizes, attention, mlp(&sizes))
    })?;
    Ok(llama::description(config, &sizes, decoder))
}

/// Describes an MLP whose gate and up projections are one layer.
pub fn mlp(sizes: &Sizes) -> MlpSpec {
    let mlp = llama::mlp(sizes, false);
    MlpSpec { up: fuse(&mlp.up, Name::with_gguf("mlp.gate_up_proj", "ffn_up")), ..mlp }
}

/// Describes one layer whose outputs are those of `parts`, side by side.
fn fuse(parts: &[LinearSpec], name: Name) -> Vec<LinearSpec> {
    let outputs = parts.iter().map(|part| part.outputs).sum();
    vec![LinearSpec::new(name, parts[0].inputs, outputs, false)]
}
