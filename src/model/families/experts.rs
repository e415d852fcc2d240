//! The parts that the families with a mixture of experts share.

use serde_json::Value;

use super::Sizes;
use crate::model::layer_spec::{
    Activation, ExpertStacks, MixtureSpec, MlpSpec, Name, RouterSpec, Routing, Scoring, TensorSpec,
};
use crate::model::setting::{size, unsupported};
use crate::util::i18n::Message;

/// Each expert is described in memory, so their number in all layers together is limited.
const MAX_EXPERTS: i64 = 1 << 16;

/// Reads the experts' number and width from the settings of these names. transformers also accepts,
/// and writes, `num_local_experts` for the number.
pub fn stacks(
    config: &Value,
    sizes: &Sizes,
    [count, width]: [&str; 2],
) -> Result<ExpertStacks, Message> {
    let name = if config["num_local_experts"].is_null() { count } else { "num_local_experts" };
    let count = size(config, name)?;
    if count * sizes.num_layers as i64 > MAX_EXPERTS {
        return Err(unsupported(name, &config[name]));
    }
    Ok(ExpertStacks {
        path: "mlp.experts",
        peft_path: "mlp.experts",
        matrices: ["gate_proj", "up_proj", "down_proj"],
        count: count as usize,
        hidden: sizes.hidden,
        intermediate: size(config, width)?,
        is_stacked: false,
        inputs_first: false,
        interleaves_gate: false,
    })
}

/// Reads a routing by softmax over all experts, whose chosen weights are made to sum to one. The
/// setting `top_k` says how many are chosen.
pub fn routing(config: &Value, stacks: ExpertStacks, top_k: &str) -> Result<Routing, Message> {
    match size(config, top_k)? {
        count if count > stacks.count as i64 => Err(unsupported(top_k, &config[top_k])),
        top_k => Ok(Routing {
            scoring: Scoring::Softmax,
            top_k,
            groups: 1,
            top_groups: 1,
            normalizes: true,
            scale: 1.0,
        }),
    }
}

/// Describes routed experts alone, under the router whose module is at `router`.
pub fn mixture(
    stacks: ExpertStacks,
    activation: Activation,
    router: &str,
    routing: Routing,
) -> MixtureSpec {
    let shape = [stacks.count as i64, stacks.hidden];
    MixtureSpec {
        router: RouterSpec {
            weight: TensorSpec::new(format!("{router}.weight"), "ffn_gate_inp.weight", &shape),
            bias: None,
            choice_bias: None,
            input_gain: None,
            expert_gains: None,
            routing,
        },
        experts: stacks.describe(activation),
        shared: None,
        shared_gate: None,
        branch_norms: None,
    }
}

/// Describes the shared expert at `path`.
pub fn shared(sizes: &Sizes, path: &str, intermediate: i64) -> MlpSpec {
    let sizes = Sizes { intermediate, ..*sizes };
    let name = |own: &str, gguf| Name::with_gguf(&format!("{path}.{own}"), gguf);
    MlpSpec {
        up: vec![
            sizes.up(name("gate_proj", "ffn_gate_shexp"), false),
            sizes.up(name("up_proj", "ffn_up_shexp"), false),
        ],
        activation: Activation::Swiglu,
        down: sizes.down(name("down_proj", "ffn_down_shexp"), false),
    }
}
