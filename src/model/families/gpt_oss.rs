//! gpt-oss (<https://arxiv.org/abs/2508.10925>): attention with sinks, a sliding window in every other
//! layer, and routed experts with biases and a clamped activation.

use serde_json::{Value, json};

use super::{Description, Family, experts, llama};
use crate::model::architecture::{GgufSpec, GgufValue};
use crate::model::layer_spec::{
    Activation, AttentionSpec, ExpertStack, ExpertStacks, FeedForward, TensorSpec, TokenMixer,
};
use crate::model::rope::RopeSpec;
use crate::model::setting::{size, unsupported, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["gpt_oss"], describe, ..llama::FAMILY };

/// The published models have this activation, and llama.cpp computes no other.
const USUAL_ALPHA: f64 = 1.702;
const USUAL_LIMIT: f64 = 7.0;

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "head_dim": 64, "num_key_value_heads": 8, "sliding_window": 128, "rms_norm_eps": 1e-5,
        "max_position_embeddings": 131_072, "rope_theta": 150_000.0, "attention_bias": true,
        "num_experts_per_tok": 4, "swiglu_alpha": USUAL_ALPHA, "swiglu_limit": USUAL_LIMIT,
    });
    let mut config = with_defaults(config, defaults);
    if RopeSpec::settings(&config).is_null() {
        config["rope_parameters"] = json!({
            "rope_type": "yarn", "factor": 32.0, "truncate": false,
            "original_max_position_embeddings": 4096,
        });
    }
    let config = &config;
    let sizes = llama::sizes(config)?;
    let stacks = ExpertStacks {
        is_stacked: true,
        inputs_first: true,
        interleaves_gate: true,
        ..experts::stacks(config, &sizes, ["num_local_experts", "intermediate_size"])?
    };
    let routing = experts::routing(config, stacks, "num_experts_per_tok")?;
    let positive = |name| {
        let number = config[name].as_f64().filter(|number| *number > 0.0);
        number.ok_or_else(|| unsupported(name, &config[name]))
    };
    let (alpha, limit) = (positive("swiglu_alpha")?, positive("swiglu_limit")?);
    let window = size(config, "sliding_window")?;
    let slides = llama::layer_types(config, &sizes, "sliding_attention", 2)?;
    let has_bias = config["attention_bias"] == true;
    let unsupported = [
        (llama::period(&slides) != Some(2)).then_some("layer_types"),
        (alpha != USUAL_ALPHA).then_some("swiglu_alpha"),
        (limit != USUAL_LIMIT).then_some("swiglu_limit"),
        (!has_bias).then_some("attention_bias"),
        (config["tie_word_embeddings"] == true).then_some("tie_word_embeddings"),
    ];
    let gguf = GgufSpec {
        metadata: vec![("attention.sliding_window", GgufValue::Count(window as u32))],
        applies_windows: true,
        unsupported: unsupported.into_iter().flatten().next(),
        // llama.cpp runs the published models with the same difference.
        accepts_untruncated_yarn: true,
        ..GgufSpec::new("gpt-oss")
    };
    llama::decoder(config, &sizes, gguf, |index| {
        let attention = AttentionSpec {
            window: slides[index].then_some(window),
            sinks: Some(TensorSpec::new("self_attn.sinks", "attn_sinks.weight", &[sizes.heads])),
            ..llama::attention(&sizes, has_bias)
        };
        let activation = Activation::ClampedSwiglu { alpha, limit };
        let mut mixture = experts::mixture(stacks, activation, "mlp.router", routing);
        let count = stacks.count as i64;
        mixture.router.bias =
            Some(TensorSpec::new("mlp.router.bias", "ffn_gate_inp.bias", &[count]));
        let bias = |stack, gguf| {
            let name = format!("{}_bias", stacks.name(stack));
            TensorSpec::new(name, gguf, &[count, stacks.shape(stack)[0]])
        };
        mixture.experts.biases = Some([
            bias(ExpertStack::GateUp, "ffn_gate_up_exps.bias"),
            bias(ExpertStack::Down, "ffn_down_exps.bias"),
        ]);
        let mixer = TokenMixer::Attention(attention);
        let layer = llama::layer_of(&sizes, mixer, FeedForward::Mixture(mixture.into()));
        llama::with_post_attention_norm(layer)
    })
}
