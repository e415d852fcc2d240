//! DistilBERT (<https://arxiv.org/abs/1910.01108>): BERT under other names, without token types.

use serde_json::Value;

use super::bert::{self, LayerPaths};
use super::sizes::num_layers;
use super::{Description, Family, Sizes};
use crate::model::architecture::{HeadLayer, PoolerActivation};
use crate::model::layer_spec::NormKind;
use crate::model::setting::{require, size, size_or};
use crate::util::i18n::Message;

pub const FAMILY: Family = Family {
    model_types: &["distilbert"],
    root: "distilbert.",
    obeys_tokenizer_class: true,
    describe,
};

const PATHS: LayerPaths = LayerPaths {
    attention: ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin"],
    attention_norm: "sa_layer_norm",
    up: "ffn.lin1",
    down: "ffn.lin2",
    mlp_norm: "output_layer_norm",
};

fn describe(config: &Value) -> Result<Description, Message> {
    require(config, "activation", "gelu")?;
    let hidden = size(config, "dim")?;
    let heads = size(config, "n_heads")?;
    let sizes = Sizes {
        vocab: size(config, "vocab_size")?,
        hidden,
        intermediate: size(config, "hidden_dim")?,
        heads,
        kv_heads: heads,
        head_dim: hidden / heads,
        num_layers: num_layers(config, "n_layers")?,
        max_positions: size_or(config, "max_position_embeddings", 512)?,
        norm_eps: 1e-12,
        rms_norm: NormKind::RmsNorm,
    };
    let mut encoder = bert::encoder(&sizes, "transformer.layer", &PATHS);
    encoder.sequence_head.pooler =
        Some((HeadLayer::named("pre_classifier"), PoolerActivation::Relu));
    Ok(bert::description(encoder))
}
