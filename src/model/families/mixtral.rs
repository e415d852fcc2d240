//! Mixtral (<https://arxiv.org/abs/2401.04088>): Mistral with routed experts in place of the MLP.

use serde_json::{Value, json};

use super::{Description, Family, experts, llama, mistral};
use crate::model::layer_spec::{Activation, AttentionSpec, ExpertStacks, FeedForward, TokenMixer};
use crate::model::setting::{optional_size, unsupported, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["mixtral"], describe, ..mistral::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "num_key_value_heads": 8, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5,
        "rope_theta": 1e6, "num_experts_per_tok": 2,
    });
    let config = &with_defaults(config, defaults);
    if config["router_jitter_noise"].as_f64().is_some_and(|noise| noise > 0.0) {
        return Err(unsupported("router_jitter_noise", &config["router_jitter_noise"]));
    }
    let sizes = llama::sizes(config)?;
    // Checkpoints keep the names of transformers 4, which transformers 5 changes as it loads them.
    let stacks = ExpertStacks {
        path: "block_sparse_moe.experts",
        matrices: ["w1", "w3", "w2"],
        ..experts::stacks(config, &sizes, ["num_local_experts", "intermediate_size"])?
    };
    let routing = experts::routing(config, stacks, "num_experts_per_tok")?;
    let window = optional_size(config, "sliding_window")?;
    llama::decoder(config, &sizes, llama::gguf(), |_| {
        let attention = AttentionSpec { window, ..llama::attention(&sizes, false) };
        let mixture =
            experts::mixture(stacks, Activation::Swiglu, "block_sparse_moe.gate", routing);
        llama::layer_of(
            &sizes,
            TokenMixer::Attention(attention),
            FeedForward::Mixture(mixture.into()),
        )
    })
}
