//! BERT (<https://arxiv.org/abs/1810.04805>), whose parts the other encoders build on.

use serde_json::Value;

use super::sizes::num_layers;
use super::{Description, Family, Sizes};
use crate::model::architecture::{
    Architecture, EncoderSpec, HeadLayer, NormPlacement, PoolerActivation, PositionEncoding,
    SequenceHead,
};
use crate::model::embedder::Pooling;
use crate::model::layer_spec::{
    Activation, FeedForward, LayerSpec, MlpSpec, Name, NormKind, TokenMixer,
};
use crate::model::setting::{require, size, size_or};
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["bert"], root: "bert.", obeys_tokenizer_class: true, describe };

/// The paths of a post-norm layer's modules.
pub struct LayerPaths {
    /// The query, key, value and output projections, in that order.
    pub attention: [&'static str; 4],
    pub attention_norm: &'static str,
    pub up: &'static str,
    pub down: &'static str,
    pub mlp_norm: &'static str,
}

const PATHS: LayerPaths = LayerPaths {
    attention: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
    ],
    attention_norm: "attention.output.LayerNorm",
    up: "intermediate.dense",
    down: "output.dense",
    mlp_norm: "output.LayerNorm",
};

const POOLER: HeadLayer =
    HeadLayer { path: "bert.pooler.dense", peft_module: Some("pooler"), has_bias: true };

fn describe(config: &Value) -> Result<Description, Message> {
    Ok(description(parse(config)?))
}

/// Reads a `config.json` that has BERT's settings.
pub fn parse(config: &Value) -> Result<EncoderSpec, Message> {
    require(config, "hidden_act", "gelu")?;
    require(config, "position_embedding_type", "absolute")?;
    require(config, "is_decoder", false)?;
    let hidden = size(config, "hidden_size")?;
    let heads = size(config, "num_attention_heads")?;
    let sizes = Sizes {
        vocab: size(config, "vocab_size")?,
        hidden,
        intermediate: size(config, "intermediate_size")?,
        heads,
        kv_heads: heads,
        head_dim: hidden / heads,
        num_layers: num_layers(config, "num_hidden_layers")?,
        max_positions: size_or(config, "max_position_embeddings", 512)?,
        norm_eps: config["layer_norm_eps"].as_f64().unwrap_or(1e-12),
        rms_norm: NormKind::RmsNorm,
    };
    let token_types = size_or(config, "type_vocab_size", 2)?;
    let token_types = sizes.embedding(Name::new("embeddings.token_type_embeddings"), token_types);
    Ok(EncoderSpec { token_types: Some(token_types), ..encoder(&sizes, "encoder.layer", &PATHS) })
}

/// Describes an encoder with BERT's head and without token types, whose layers are at `stack`.
pub fn encoder(sizes: &Sizes, stack: &str, paths: &LayerPaths) -> EncoderSpec {
    let layer = |_| LayerSpec {
        mixer_norm: sizes.layer_norm(Name::new(paths.attention_norm)),
        mixer: TokenMixer::Attention(sizes.attention(paths.attention.map(Name::new), true)),
        output_norms: None,
        layer_input: None,
        output_scale: None,
        cross_attention: None,
        feed_forward_norm: sizes.layer_norm(Name::new(paths.mlp_norm)),
        feed_forward: FeedForward::Dense(MlpSpec {
            up: vec![sizes.up(Name::new(paths.up), true)],
            activation: Activation::Gelu,
            down: sizes.down(Name::new(paths.down), true),
        }),
    };
    let table = |name, rows| sizes.embedding(Name::new(format!("embeddings.{name}")), rows);
    EncoderSpec {
        embedding: table("word_embeddings", sizes.vocab),
        positions: PositionEncoding::Learned(table("position_embeddings", sizes.max_positions)),
        first_position: 0,
        max_positions: sizes.max_positions,
        token_types: None,
        embedding_norm: sizes.layer_norm(Name::new("embeddings.LayerNorm")),
        stack: sizes.stack(stack, layer),
        norm_placement: NormPlacement::Post,
        sequence_head: SequenceHead {
            pooler: Some((POOLER, PoolerActivation::Tanh)),
            ..SequenceHead::linear(Pooling::First, HeadLayer::named("classifier"))
        },
    }
}

pub fn description(encoder: EncoderSpec) -> Description {
    Description {
        max_positions: encoder.max_positions - encoder.first_position,
        architecture: Architecture::Encoder(encoder.into()),
        // No task reads an encoder's language head, so it needs no weight of its own.
        tied_head: true,
    }
}
