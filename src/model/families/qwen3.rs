//! Qwen3 (<https://arxiv.org/abs/2505.09388>): Llama with Qwen2's sliding windows, and an RMSNorm
//! on each query head and each key head.

use serde_json::Value;

use super::{Description, Family, Sizes, llama, qwen2};
use crate::model::architecture::GgufSpec;
use crate::model::layer_spec::{AttentionSpec, Name, NormSpec};
use crate::model::setting::size_or;
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["qwen3"], describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let sizes = Sizes { head_dim: size_or(config, "head_dim", 128)?, ..llama::sizes(config)? };
    let window = qwen2::window(config)?;
    llama::decoder(config, &sizes, GgufSpec::new("qwen3"), |index| {
        let attention = AttentionSpec {
            qk_norms: Some(qk_norms(&sizes)),
            window: window.filter(|_| qwen2::slides(config, index)),
            ..llama::attention(&sizes, config["attention_bias"] == true)
        };
        llama::layer(&sizes, attention, llama::mlp(&sizes, false))
    })
}

pub fn qk_norms(sizes: &Sizes) -> [NormSpec; 2] {
    [
        Name::with_gguf("self_attn.q_norm", "attn_q_norm"),
        Name::with_gguf("self_attn.k_norm", "attn_k_norm"),
    ]
    .map(|name| NormSpec { features: sizes.head_dim, ..sizes.rms_norm(name) })
}
