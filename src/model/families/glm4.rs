//! GLM-4 (<https://arxiv.org/abs/2406.12793>): Llama with a norm on each sublayer's output, a fused
//! gate, and a rotation of neighbouring features in the first half of each head.

use serde_json::{Value, json};

use super::{Description, Family, llama, phi3};
use crate::model::architecture::GgufSpec;
use crate::model::layer_spec::{LayerSpec, Name};
use crate::model::rope::RopeSpec;
use crate::model::setting::with_defaults;
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["glm4"], describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "num_key_value_heads": 2, "head_dim": 128, "max_position_embeddings": 131_072,
        "rms_norm_eps": 1.5625e-7, "attention_bias": true, "partial_rotary_factor": 0.5,
    });
    let config = &with_defaults(config, defaults);
    let sizes = llama::sizes(config)?;
    let rope = RopeSpec { is_interleaved: true, ..llama::partial_rope(config, &sizes)? };
    let output_norms = [
        Name::with_gguf("post_self_attn_layernorm", "post_attention_norm"),
        Name::with_gguf("post_mlp_layernorm", "post_ffw_norm"),
    ];
    let decoder = llama::body(config, &sizes, GgufSpec::new("glm4"), vec![rope], |_| {
        let mut attention = llama::attention(&sizes, config["attention_bias"] == true);
        attention.output.has_bias = false;
        LayerSpec {
            output_norms: Some(output_norms.clone().map(|name| sizes.rms_norm(name))),
            ..llama::layer(&sizes, attention, phi3::mlp(&sizes))
        }
    })?;
    Ok(llama::description(config, &sizes, decoder))
}
