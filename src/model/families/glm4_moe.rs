//! GLM-4.5 (<https://arxiv.org/abs/2508.06471>): DeepSeek-V3's experts behind ordinary attention,
//! which rotates half of each head. Its layer for multi-token prediction is not run.

use serde_json::{Value, json};

use super::{Description, Family, deepseek_v3, llama, qwen3};
use crate::model::architecture::{DecoderSpec, GgufSpec};
use crate::model::layer_spec::TokenMixer;
use crate::model::setting::with_defaults;
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["glm4_moe"], describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "num_key_value_heads": 8, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5,
        "partial_rotary_factor": 0.5, "n_shared_experts": 1, "num_experts_per_tok": 8, "n_group": 1,
        "topk_group": 1, "routed_scaling_factor": 1.0, "first_k_dense_replace": 1,
        "norm_topk_prob": true,
    });
    let config = &with_defaults(config, defaults);
    let sizes = llama::sizes(config)?;
    let (feed_forward, metadata) = deepseek_v3::feed_forward(config, &sizes)?;
    let gguf = GgufSpec { metadata, ..GgufSpec::new("glm4moe") };
    let rope = llama::partial_rope(config, &sizes)?;
    let decoder = llama::body(config, &sizes, gguf, vec![rope], |index| {
        let mut attention = llama::attention(&sizes, config["attention_bias"] == true);
        attention.output.has_bias = false;
        attention.qk_norms = (config["use_qk_norm"] == true).then(|| qwen3::qk_norms(&sizes));
        let layer = llama::layer_of(&sizes, TokenMixer::Attention(attention), feed_forward(index));
        llama::with_post_attention_norm(layer)
    })?;
    Ok(llama::description(config, &sizes, DecoderSpec { classifies: false, ..decoder }))
}
