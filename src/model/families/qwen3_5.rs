//! Qwen3.5's language model. Three layers in four have linear attention by the gated delta rule, and
//! the others attention with a gate on its output. Its layer for multi-token prediction is not run.

use serde_json::{Value, json};

use super::{Description, Family, Sizes, llama, qwen3};
use crate::model::architecture::{DecoderSpec, GgufSpec, GgufValue};
use crate::model::layer_spec::{
    AttentionSpec, DeltaRuleSpec, FeedForward, LinearSpec, Name, NormKind, NormSpec, TensorSpec,
    TokenMixer,
};
use crate::model::rope::RopeSpec;
use crate::model::setting::{require, size, unsupported, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["qwen3_5_text"], describe, ..llama::FAMILY };

fn describe(config: &Value) -> Result<Description, Message> {
    let config = &with_defaults(config, json!({"num_key_value_heads": 4}));
    let sizes = llama::sizes(config)?;
    decoder(config, "qwen35", &FeedForward::Dense(llama::mlp(&sizes, false)))
}

/// Describes the model with `feed_forward` in every layer.
pub fn decoder(
    config: &Value,
    architecture: &'static str,
    feed_forward: &FeedForward,
) -> Result<Description, Message> {
    let defaults = json!({
        "head_dim": 256, "max_position_embeddings": 32_768, "partial_rotary_factor": 0.25,
        "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
        "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
    });
    let config = &with_defaults(config, defaults);
    require(config, "attn_output_gate", true)?;
    let sizes = Sizes { rms_norm: NormKind::RmsNormPlusOne, ..llama::sizes(config)? };
    let interval = size(config, "full_attention_interval")? as usize;
    let is_linear = llama::layer_types(config, &sizes, "linear_attention", interval)?;
    let delta_rule = delta_rule(config, &sizes)?;
    let rope = llama::partial_rope(config, &sizes)?;
    let gguf = gguf(config, architecture, &delta_rule, &rope, llama::period(&is_linear));
    let decoder = llama::body(config, &sizes, gguf, vec![rope], |index| {
        let mixer = if is_linear[index] {
            TokenMixer::DeltaRule(delta_rule.clone().into())
        } else {
            let mut attention = AttentionSpec {
                qk_norms: Some(qwen3::qk_norms(&sizes)),
                has_output_gate: true,
                ..llama::attention(&sizes, config["attention_bias"] == true)
            };
            attention.qkv[0].outputs *= 2;
            TokenMixer::Attention(attention)
        };
        llama::with_post_attention_norm(llama::layer_of(&sizes, mixer, feed_forward.clone()))
    })?;
    let classifies = matches!(feed_forward, FeedForward::Dense(_));
    Ok(llama::description(config, &sizes, DecoderSpec { classifies, ..decoder }))
}

fn delta_rule(config: &Value, sizes: &Sizes) -> Result<DeltaRuleSpec, Message> {
    let key_heads = size(config, "linear_num_key_heads")?;
    let value_heads = size(config, "linear_num_value_heads")?;
    let key_dim = size(config, "linear_key_head_dim")?;
    let value_dim = size(config, "linear_value_head_dim")?;
    let values = value_heads * value_dim;
    if value_heads % key_heads != 0 || value_heads * key_dim.max(value_dim) >= 1 << 31 {
        return Err(unsupported("linear_num_value_heads", &config["linear_num_value_heads"]));
    }
    let channels = 2 * key_heads * key_dim + values;
    let taps = size(config, "linear_conv_kernel_dim")?;
    let path = |own: &str| format!("linear_attn.{own}");
    let name = |own, gguf| Name::with_gguf(&path(own), gguf);
    let input = |name, outputs| LinearSpec::new(name, sizes.hidden, outputs, false);
    Ok(DeltaRuleSpec {
        inputs: [
            input(name("in_proj_qkv", "attn_qkv"), channels),
            input(name("in_proj_z", "attn_gate"), values),
            input(name("in_proj_b", "ssm_beta"), value_heads),
            input(name("in_proj_a", "ssm_alpha"), value_heads),
        ],
        convolution: TensorSpec::new(
            path("conv1d.weight"),
            "ssm_conv1d.weight",
            &[channels, 1, taps],
        ),
        log_decay_rates: TensorSpec::new(path("A_log"), "ssm_a", &[value_heads]),
        time_step_bias: TensorSpec::new(path("dt_bias"), "ssm_dt.bias", &[value_heads]),
        // Unlike the model's other norms, this one stores its whole gain.
        norm: NormSpec {
            kind: NormKind::RmsNorm,
            features: value_dim,
            ..sizes.rms_norm(name("norm", "ssm_norm"))
        },
        output: LinearSpec::new(name("out_proj", "ssm_out"), values, sizes.hidden, false),
        key_heads,
        value_heads,
        key_dim,
        value_dim,
    })
}

fn gguf(
    config: &Value,
    architecture: &'static str,
    delta_rule: &DeltaRuleSpec,
    rope: &RopeSpec,
    period: Option<usize>,
) -> GgufSpec {
    let DeltaRuleSpec { key_heads, value_heads, key_dim, value_dim, .. } = *delta_rule;
    // The pairs of features take turns at an image's time, row and column, which are equal in text.
    // The sections must be even, as llama.cpp does not rotate a pair whose own section has run out.
    let [time, rows, columns] = [2, 1, 0].map(|earlier| (rope.dim as u32 / 2 + earlier) / 3);
    let counts = [
        ("full_attention_interval", period.unwrap_or(1) as i64),
        ("ssm.conv_kernel", delta_rule.convolution.shape[2]),
        ("ssm.state_size", key_dim),
        ("ssm.group_count", key_heads),
        ("ssm.time_step_rank", value_heads),
        ("ssm.inner_size", value_heads * value_dim),
    ];
    let mut metadata = Vec::from(counts.map(|(key, count)| (key, GgufValue::Count(count as u32))));
    metadata.push(("rope.dimension_sections", GgufValue::Counts(vec![time, rows, columns, 0])));
    let unsupported = [
        period.is_none().then_some("layer_types"),
        (key_dim != value_dim).then_some("linear_value_head_dim"),
        (config["attention_bias"] == true).then_some("attention_bias"),
    ];
    let unsupported = unsupported.into_iter().flatten().next();
    GgufSpec { metadata, unsupported, ..GgufSpec::new(architecture) }
}
