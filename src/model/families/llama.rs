//! Llama (<https://arxiv.org/abs/2302.13971>), whose parts the other rotary decoders build on.

use serde_json::Value;

use super::sizes::{check_weight_count, num_layers};
use super::{Description, Family, Sizes};
use crate::model::architecture::{Architecture, DecoderSpec, GgufSpec, PositionEncoding};
use crate::model::layer_spec::{
    Activation, AttentionSpec, FeedForward, LayerSpec, MlpSpec, Name, NormKind, TokenMixer,
};
use crate::model::rope::RopeSpec;
use crate::model::setting::{optional_positive, require, size, size_or, unsupported};
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["llama"], root: "model.", obeys_tokenizer_class: true, describe };

fn describe(config: &Value) -> Result<Description, Message> {
    let sizes = sizes(config)?;
    decoder(config, &sizes, gguf(), |_| {
        let attention = attention(&sizes, config["attention_bias"] == true);
        layer(&sizes, attention, mlp(&sizes, config["mlp_bias"] == true))
    })
}

pub fn gguf() -> GgufSpec {
    GgufSpec { interleaves_rope: true, ..GgufSpec::new("llama") }
}

pub fn sizes(config: &Value) -> Result<Sizes, Message> {
    let hidden = size(config, "hidden_size")?;
    let heads = size(config, "num_attention_heads")?;
    let kv_heads = size_or(config, "num_key_value_heads", heads)?;
    if heads % kv_heads != 0 {
        return Err(unsupported("num_key_value_heads", &config["num_key_value_heads"]));
    }
    let head_dim = size_or(config, "head_dim", hidden / heads)?;
    if heads * head_dim >= 1 << 31 {
        return Err(unsupported("head_dim", &config["head_dim"]));
    }
    Ok(Sizes {
        vocab: size(config, "vocab_size")?,
        hidden,
        intermediate: size(config, "intermediate_size")?,
        heads,
        kv_heads,
        head_dim,
        max_positions: size_or(config, "max_position_embeddings", 2048)?,
        num_layers: num_layers(config, "num_hidden_layers")?,
        norm_eps: optional_positive(config, "rms_norm_eps")?.unwrap_or(1e-6),
        rms_norm: NormKind::RmsNorm,
    })
}

pub fn attention(sizes: &Sizes, has_bias: bool) -> AttentionSpec {
    let names = [
        Name::with_gguf("self_attn.q_proj", "attn_q"),
        Name::with_gguf("self_attn.k_proj", "attn_k"),
        Name::with_gguf("self_attn.v_proj", "attn_v"),
        Name::with_gguf("self_attn.o_proj", "attn_output"),
    ];
    AttentionSpec { rope: Some(0), ..sizes.attention(names, has_bias) }
}

pub fn mlp(sizes: &Sizes, has_bias: bool) -> MlpSpec {
    MlpSpec {
        up: vec![
            sizes.up(Name::with_gguf("mlp.gate_proj", "ffn_gate"), has_bias),
            sizes.up(Name::with_gguf("mlp.up_proj", "ffn_up"), has_bias),
        ],
        activation: Activation::Swiglu,
        down: sizes.down(Name::with_gguf("mlp.down_proj", "ffn_down"), has_bias),
    }
}

pub fn layer(sizes: &Sizes, attention: AttentionSpec, mlp: MlpSpec) -> LayerSpec {
    layer_of(sizes, TokenMixer::Attention(attention), FeedForward::Dense(mlp))
}

/// Describes a layer with Llama's two norms around any sublayers.
pub fn layer_of(sizes: &Sizes, mixer: TokenMixer, feed_forward: FeedForward) -> LayerSpec {
    let norm = |path, gguf| sizes.rms_norm(Name::with_gguf(path, gguf));
    LayerSpec::new(
        (norm("input_layernorm", "attn_norm"), mixer),
        (norm("post_attention_layernorm", "ffn_norm"), feed_forward),
    )
}

/// Gives the second norm the name that llama.cpp's later architectures have for it.
pub fn with_post_attention_norm(mut layer: LayerSpec) -> LayerSpec {
    layer.feed_forward_norm.name.gguf = Some("post_attention_norm");
    layer
}

/// Reads `layer_types`, and returns for each layer whether it is of this kind, and not full
/// attention. Without the setting, every `period`th layer has full attention.
pub fn layer_types(
    config: &Value,
    sizes: &Sizes,
    kind: &str,
    period: usize,
) -> Result<Vec<bool>, Message> {
    let given = &config["layer_types"];
    let is_of_kind = |index: usize| match given[index].as_str() {
        _ if given.is_null() => Ok(!(index + 1).is_multiple_of(period)),
        Some(own) if own == kind || own == "full_attention" => Ok(own == kind),
        Some(_) | None => Err(unsupported("layer_types", given)),
    };
    (0..sizes.num_layers).map(is_of_kind).collect()
}

/// Returns the `period` for which [`layer_types`] gives these layers by itself, if there is one.
pub fn period(layers: &[bool]) -> Option<usize> {
    let period = layers.iter().take_while(|is_of_kind| **is_of_kind).count() + 1;
    let mut numbered = (1..).zip(layers);
    numbered.all(|(number, is_of_kind)| *is_of_kind == (number % period != 0)).then_some(period)
}

/// Reads the rotary embedding of a family that honours `partial_rotary_factor`.
pub fn partial_rope(config: &Value, sizes: &Sizes) -> Result<RopeSpec, Message> {
    const NAME: &str = "partial_rotary_factor";
    let settings = RopeSpec::settings(config);
    let share = settings[NAME].as_f64().or(config[NAME].as_f64()).unwrap_or(1.0);
    let dim = (sizes.head_dim as f64 * share) as i64;
    if !(2..=sizes.head_dim).contains(&dim) || dim % 2 != 0 {
        return Err(unsupported(NAME, &share.into()));
    }
    RopeSpec::parse(settings, config, dim, sizes.max_positions)
}

/// Describes a model with one rotary embedding for whole heads, around the given layers.
pub fn decoder(
    config: &Value,
    sizes: &Sizes,
    gguf: GgufSpec,
    layer: impl Fn(usize) -> LayerSpec,
) -> Result<Description, Message> {
    let rope =
        RopeSpec::parse(RopeSpec::settings(config), config, sizes.head_dim, sizes.max_positions)?;
    Ok(description(config, sizes, body(config, sizes, gguf, vec![rope], layer)?))
}

/// Describes Llama's embedding and final norm around the given layers.
pub fn body(
    config: &Value,
    sizes: &Sizes,
    gguf: GgufSpec,
    ropes: Vec<RopeSpec>,
    layer: impl Fn(usize) -> LayerSpec,
) -> Result<DecoderSpec, Message> {
    if config["hidden_act"].as_str().is_some_and(|name| name != "silu") {
        return Err(unsupported("hidden_act", &config["hidden_act"]));
    }
    // Some embedding models are decoders whose tokens also attend to those after them.
    require(config, "is_causal", true)?;
    require(config, "use_bidirectional_attention", false)?;
    let stack = sizes.stack("layers", layer);
    let linears = stack.layers.iter().flat_map(LayerSpec::linears);
    let others = stack.layers.iter().flat_map(LayerSpec::tensors).map(|own| own.shape.clone());
    let shapes = linears.map(|own| vec![own.outputs, own.inputs]).chain(others);
    check_weight_count(shapes.chain([vec![sizes.vocab, sizes.hidden]]))?;
    Ok(DecoderSpec {
        embedding: sizes.embedding(Name::with_gguf("embed_tokens", "token_embd"), sizes.vocab),
        embedding_scale: None,
        positions: PositionEncoding::Rotary(ropes),
        stack,
        final_norm: sizes.rms_norm(Name::with_gguf("norm", "output_norm")),
        layer_inputs: None,
        logit_cap: None,
        classifies: true,
        gguf,
    })
}

pub fn description(config: &Value, sizes: &Sizes, decoder: DecoderSpec) -> Description {
    Description {
        architecture: Architecture::Decoder(decoder.into()),
        max_positions: sizes.max_positions,
        tied_head: config["tie_word_embeddings"] == true,
    }
}
