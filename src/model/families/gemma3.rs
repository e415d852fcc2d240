//! Gemma 3 (<https://arxiv.org/abs/2503.19786>), as a checkpoint without its image encoder.
//!
//! Most layers have a sliding window and a rotary embedding of their own. Each sublayer has a norm
//! on its input and on its output, and every norm stores its gain less one.

use serde_json::{Value, json};

use super::{Description, Family, Sizes, llama, qwen3};
use crate::model::architecture::{GgufSpec, GgufValue};
use crate::model::layer_spec::{
    Activation, AttentionSpec, LayerSpec, MlpSpec, Name, NormKind, QueryScale,
};
use crate::model::rope::{RopeScaling, RopeSpec};
use crate::model::setting::{require, size, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family { model_types: &["gemma3_text"], describe, ..llama::FAMILY };

/// llama.cpp knows the 27B model by this number of layers, and scales its queries differently.
const LAYERS_OF_27B: usize = 62;

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131_072, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "sliding_window_pattern": 6, "tie_word_embeddings": true, "rope_theta": 1e6,
    });
    let mut config = with_defaults(config, defaults);
    // Some checkpoints have this key too, which transformers does not read for Gemma.
    config["hidden_act"] = Value::Null;
    let config = &config;
    require(config, "hidden_activation", "gelu_pytorch_tanh")?;
    require(config, "use_bidirectional_attention", false)?;
    require(config, "attn_logit_softcapping", Value::Null)?;
    require(config, "final_logit_softcapping", Value::Null)?;
    let sizes = Sizes { rms_norm: NormKind::RmsNormPlusOne, ..llama::sizes(config)? };
    let (window, scalar) =
        (size(config, "sliding_window")?, size(config, "query_pre_attn_scalar")?);
    let pattern = size(config, "sliding_window_pattern")? as usize;
    let slides = llama::layer_types(config, &sizes, "sliding_attention", pattern)?;
    let ropes = ropes(config, &sizes)?;
    let gguf = gguf(&sizes, &slides, window, scalar, &ropes[1]);
    let mut decoder = llama::body(config, &sizes, gguf, ropes.into(), |index| {
        let attention = AttentionSpec {
            qk_norms: Some(qwen3::qk_norms(&sizes)),
            rope: Some(usize::from(slides[index])),
            window: slides[index].then_some(window),
            query_scale: (scalar != sizes.head_dim)
                .then(|| QueryScale::Constant((sizes.head_dim as f64 / scalar as f64).sqrt())),
            ..llama::attention(&sizes, config["attention_bias"] == true)
        };
        layer(&sizes, attention)
    })?;
    decoder.embedding_scale = Some((sizes.hidden as f64).sqrt());
    Ok(llama::description(config, &sizes, decoder))
}

/// Describes a layer with a norm before and after each sublayer.
pub fn layer(sizes: &Sizes, attention: AttentionSpec) -> LayerSpec {
    let norm = |path, gguf| sizes.rms_norm(Name::with_gguf(path, gguf));
    let mlp = MlpSpec { activation: Activation::GegluTanh, ..llama::mlp(sizes, false) };
    LayerSpec {
        feed_forward_norm: norm("pre_feedforward_layernorm", "ffn_norm"),
        output_norms: Some([
            norm("post_attention_layernorm", "post_attention_norm"),
            norm("post_feedforward_layernorm", "post_ffw_norm"),
        ]),
        ..llama::layer(sizes, attention, mlp)
    }
}

/// Returns the rotary embeddings of the full layers and of the sliding ones.
fn ropes(config: &Value, sizes: &Sizes) -> Result<[RopeSpec; 2], Message> {
    let by_kind = &config["rope_parameters"];
    let full = match config["rope_scaling"].is_object() {
        true => with_defaults(&config["rope_scaling"], by_kind["full_attention"].clone()),
        false => by_kind["full_attention"].clone(),
    };
    let of_sliding = json!({"rope_theta": config["rope_local_base_freq"]});
    let parse =
        |settings, config| RopeSpec::parse(settings, config, sizes.head_dim, sizes.max_positions);
    Ok([parse(&full, config)?, parse(&by_kind["sliding_attention"], &of_sliding)?])
}

fn gguf(sizes: &Sizes, slides: &[bool], window: i64, scalar: i64, sliding: &RopeSpec) -> GgufSpec {
    let period = llama::period(slides);
    let usual_scalar =
        if sizes.num_layers == LAYERS_OF_27B { sizes.hidden / sizes.heads } else { sizes.head_dim };
    let unsupported = [
        period.is_none().then_some("layer_types"),
        (scalar != usual_scalar).then_some("query_pre_attn_scalar"),
        (sliding.scaling != RopeScaling::None).then_some("rope_parameters"),
    ];
    GgufSpec {
        metadata: vec![
            ("attention.sliding_window", GgufValue::Count(window as u32)),
            ("attention.sliding_window_pattern", GgufValue::Count(period.unwrap_or(1) as u32)),
            ("rope.freq_base_swa", GgufValue::Float(sliding.theta as f32)),
        ],
        applies_windows: true,
        unsupported: unsupported.into_iter().flatten().next(),
        ..GgufSpec::new("gemma3")
    }
}
