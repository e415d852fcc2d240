//! ModernBERT (<https://arxiv.org/abs/2412.13663>): a pre-norm encoder with rotary embeddings and a
//! gated MLP. Most of its layers attend within a window, and have a rotary embedding of their own.

use serde_json::{Value, json};

use super::bert::{self, LayerPaths};
use super::sizes::num_layers;
use super::{Description, Family, Sizes};
use crate::model::architecture::{
    EncoderSpec, HeadLayer, NormPlacement, PoolerActivation, PositionEncoding, SequenceHead,
};
use crate::model::embedder::Pooling;
use crate::model::layer_spec::{
    Activation, AttentionSpec, FeedForward, LayerSpec, LinearSpec, MlpSpec, Name, NormKind,
    NormSpec, TokenMixer,
};
use crate::model::rope::RopeSpec;
use crate::model::setting::{require, size, unsupported, with_defaults};
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["modernbert"], root: "model.", describe, ..bert::FAMILY };

const PATHS: LayerPaths = LayerPaths {
    attention: ["attn.Wqkv", "attn.Wqkv", "attn.Wqkv", "attn.Wo"],
    attention_norm: "attn_norm",
    up: "mlp.Wi",
    down: "mlp.Wo",
    mlp_norm: "mlp_norm",
};

fn describe(config: &Value) -> Result<Description, Message> {
    let defaults = json!({
        "max_position_embeddings": 8192, "local_attention": 128, "global_attn_every_n_layers": 3,
        "global_rope_theta": 160_000.0, "local_rope_theta": 10_000.0, "classifier_pooling": "cls",
    });
    let config = &with_defaults(config, defaults);
    require(config, "hidden_activation", "gelu")?;
    let sizes = sizes(config)?;
    let kind =
        if config["norm_bias"] == true { NormKind::LayerNorm } else { NormKind::LayerNormNoBias };
    let norm = |path| NormSpec { kind, ..sizes.layer_norm(Name::new(path)) };
    let window = size(config, "local_attention")? / 2 + 1;
    let mut encoder = bert::encoder(&sizes, "layers", &PATHS);
    for (index, layer) in encoder.stack.layers.iter_mut().enumerate() {
        let is_local = is_local(config, index)?;
        let attention = AttentionSpec {
            window: is_local.then_some(window),
            rope: Some(usize::from(is_local)),
            ..attention(&sizes, config["attention_bias"] == true)
        };
        *layer = LayerSpec {
            mixer_norm: norm(PATHS.attention_norm),
            mixer: TokenMixer::Attention(attention),
            feed_forward_norm: norm(PATHS.mlp_norm),
            feed_forward: FeedForward::Dense(mlp(&sizes, config["mlp_bias"] == true)),
            ..layer.clone()
        };
    }
    let ropes = vec![
        rope(config, &sizes, "full_attention", "global_rope_theta")?,
        rope(config, &sizes, "sliding_attention", "local_rope_theta")?,
    ];
    let encoder = EncoderSpec {
        embedding: sizes.embedding(Name::new("embeddings.tok_embeddings"), sizes.vocab),
        positions: PositionEncoding::Rotary(ropes),
        max_positions: sizes.max_positions,
        embedding_norm: norm("embeddings.norm"),
        norm_placement: NormPlacement::Pre { final_norm: norm("final_norm") },
        sequence_head: head(config, norm("head.norm"))?,
        ..encoder
    };
    Ok(bert::description(encoder))
}

fn sizes(config: &Value) -> Result<Sizes, Message> {
    let (hidden, heads) = (size(config, "hidden_size")?, size(config, "num_attention_heads")?);
    if hidden % heads != 0 {
        return Err(unsupported("num_attention_heads", &heads.into()));
    }
    Ok(Sizes {
        vocab: size(config, "vocab_size")?,
        hidden,
        intermediate: size(config, "intermediate_size")?,
        heads,
        kv_heads: heads,
        head_dim: hidden / heads,
        num_layers: num_layers(config, "num_hidden_layers")?,
        max_positions: size(config, "max_position_embeddings")?,
        norm_eps: config["norm_eps"].as_f64().unwrap_or(1e-5),
        rms_norm: NormKind::RmsNorm,
    })
}

fn is_local(config: &Value, index: usize) -> Result<bool, Message> {
    let kinds = &config["layer_types"];
    match kinds[index].as_str() {
        Some("sliding_attention") => Ok(true),
        Some("full_attention") => Ok(false),
        _ if kinds.is_null() => Ok(index as i64 % size(config, "global_attn_every_n_layers")? != 0),
        _ => Err(unsupported("layer_types", kinds)),
    }
}

fn attention(sizes: &Sizes, has_bias: bool) -> AttentionSpec {
    let name = Name::new(PATHS.attention[0]);
    AttentionSpec {
        qkv: vec![LinearSpec::new(name, sizes.hidden, 3 * sizes.hidden, has_bias)],
        ..sizes.attention(PATHS.attention.map(Name::new), has_bias)
    }
}

fn mlp(sizes: &Sizes, has_bias: bool) -> MlpSpec {
    let name = Name::new(PATHS.up);
    MlpSpec {
        up: vec![LinearSpec::new(name, sizes.hidden, 2 * sizes.intermediate, has_bias)],
        activation: Activation::Geglu,
        down: sizes.down(Name::new(PATHS.down), has_bias),
    }
}

/// Reads the rotary embedding of one kind of layer. transformers 4 had its base under `theta`.
fn rope(config: &Value, sizes: &Sizes, kind: &str, theta: &str) -> Result<RopeSpec, Message> {
    let own = config["rope_parameters"][kind].clone();
    let settings = with_defaults(&config["rope_scaling"], own);
    require(&settings, "partial_rotary_factor", 1.0)?;
    let base = json!({"rope_theta": config[theta]});
    RopeSpec::parse(&settings, &base, sizes.head_dim, sizes.max_positions)
}

/// Every task's head starts with the dense layer and the norm of the pretraining head, which PEFT
/// saves as the one module `head`.
fn head(config: &Value, norm: NormSpec) -> Result<SequenceHead, Message> {
    require(config, "classifier_activation", "gelu")?;
    let has_bias = config["classifier_bias"] == true;
    let dense = HeadLayer { path: "head.dense", peft_module: Some("head"), has_bias };
    Ok(SequenceHead {
        pooling: match config["classifier_pooling"].as_str() {
            Some("cls") => Pooling::First,
            Some("mean") => Pooling::Mean,
            _ => return Err(unsupported("classifier_pooling", &config["classifier_pooling"])),
        },
        pooler: Some((dense, PoolerActivation::Gelu)),
        pooler_norm: Some(norm),
        output: HeadLayer::named("classifier"),
        serves_tokens: true,
    })
}
