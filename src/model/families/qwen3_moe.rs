//! Qwen3-MoE (<https://arxiv.org/abs/2505.09388>): Qwen3 with routed experts in place of the MLP.

use serde_json::{Value, json};

use super::{Description, Family, experts, llama, qwen2, qwen3};
use crate::model::architecture::GgufSpec;
use crate::model::layer_spec::{
    Activation, AttentionSpec, ExpertStacks, FeedForward, Routing, TokenMixer,
};
use crate::model::setting::{size, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["qwen3_moe"], describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    decoder(config, false)
}

/// Describes the model. `is_stacked` says whether other tools read its experts only from stacks.
pub fn decoder(config: &Value, is_stacked: bool) -> Result<Description, Message> {
    let defaults = json!({
        "num_key_value_heads": 4, "max_position_embeddings": 32_768,
        "decoder_sparse_step": 1, "num_experts_per_tok": 8,
    });
    let config = &with_defaults(config, defaults);
    let sizes = llama::sizes(config)?;
    let stacks = experts::stacks(config, &sizes, ["num_experts", "moe_intermediate_size"])?;
    let stacks = ExpertStacks { is_stacked, ..stacks };
    let routing = Routing {
        normalizes: config["norm_topk_prob"] == true,
        ..experts::routing(config, stacks, "num_experts_per_tok")?
    };
    let step = size(config, "decoder_sparse_step")? as usize;
    let dense_layers = config["mlp_only_layers"].as_array().map_or(&[][..], Vec::as_slice);
    let unsupported = [
        (!routing.normalizes).then_some("norm_topk_prob"),
        (step > 1).then_some("decoder_sparse_step"),
        (!dense_layers.is_empty()).then_some("mlp_only_layers"),
    ];
    let gguf = GgufSpec {
        unsupported: unsupported.into_iter().flatten().next(),
        ..GgufSpec::new("qwen3moe")
    };
    let window = qwen2::window(config)?;
    llama::decoder(config, &sizes, gguf, |index| {
        let attention = AttentionSpec {
            qk_norms: Some(qwen3::qk_norms(&sizes)),
            window,
            ..llama::attention(&sizes, config["attention_bias"] == true)
        };
        let is_sparse = (index + 1).is_multiple_of(step) && !dense_layers.contains(&index.into());
        let feed_forward = match is_sparse {
            true => FeedForward::Mixture(
                experts::mixture(stacks, Activation::Swiglu, "mlp.gate", routing).into(),
            ),
            false => FeedForward::Dense(llama::mlp(&sizes, false)),
        };
        llama::layer_of(&sizes, TokenMixer::Attention(attention), feed_forward)
    })
}
