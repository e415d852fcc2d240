//! Qwen3.5 with routed experts, and a shared one behind a gate, in place of the MLP.

use serde_json::{Value, json};

use super::{Description, Family, experts, llama, qwen3_5};
use crate::model::layer_spec::{Activation, FeedForward, MixtureSpec, TensorSpec};
use crate::model::setting::{size, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["qwen3_5_moe_text"], describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "num_key_value_heads": 2, "num_experts_per_tok": 8, "shared_expert_intermediate_size": 512,
    });
    let mut config = with_defaults(config, defaults);
    // The family has no dense layer, so its configuration need not give such a layer's width.
    config["intermediate_size"] = size(&config, "shared_expert_intermediate_size")?.into();
    let config = &config;
    let sizes = llama::sizes(config)?;
    let stacks = experts::stacks(config, &sizes, ["num_experts", "moe_intermediate_size"])?;
    let routing = experts::routing(config, stacks, "num_experts_per_tok")?;
    let gate = "mlp.shared_expert_gate.weight";
    let mixture = MixtureSpec {
        shared: Some(experts::shared(&sizes, "mlp.shared_expert", sizes.intermediate)),
        shared_gate: Some(TensorSpec::new(gate, "ffn_gate_inp_shexp.weight", &[1, sizes.hidden])),
        ..experts::mixture(stacks, Activation::Swiglu, "mlp.gate", routing)
    };
    qwen3_5::decoder(config, "qwen35moe", &FeedForward::Mixture(mixture.into()))
}
