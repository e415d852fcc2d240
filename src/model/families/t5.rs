//! T5 (<https://arxiv.org/abs/1910.10683>), and its successors with a gated MLP such as Flan-T5.

use serde_json::Value;

use super::sizes::{MAX_LAYERS, num_layers};
use super::{Description, Family, Sizes};
use crate::model::architecture::{Architecture, EmbeddingSpec, T5Config, T5Spec, T5Stack};
use crate::model::layer_spec::{
    Activation, CrossAttentionSpec, FeedForward, LayerSpec, MlpSpec, Name, NormKind, TokenMixer,
};
use crate::model::setting::{size, size_or, unsupported};
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["t5"], root: "", obeys_tokenizer_class: true, describe };

fn describe(config: &Value) -> Result<Description, Message> {
    let is_gated = match config["feed_forward_proj"].as_str() {
        None | Some("relu") => false,
        Some("gated-gelu") => true,
        Some(_) => return Err(unsupported("feed_forward_proj", &config["feed_forward_proj"])),
    };
    let heads = size(config, "num_heads")?;
    let sizes = Sizes {
        vocab: size(config, "vocab_size")?,
        hidden: size(config, "d_model")?,
        intermediate: size(config, "d_ff")?,
        heads,
        kv_heads: heads,
        head_dim: size(config, "d_kv")?,
        num_layers: num_layers(config, "num_layers")?,
        max_positions: size_or(config, "n_positions", 512)?,
        norm_eps: config["layer_norm_epsilon"].as_f64().unwrap_or(1e-6),
        rms_norm: NormKind::RmsNorm,
    };
    let decoder_layers = size_or(config, "num_decoder_layers", sizes.num_layers as i64)?;
    let decoder_sizes = Sizes { num_layers: decoder_layers.min(MAX_LAYERS) as usize, ..sizes };
    let buckets = size_or(config, "relative_attention_num_buckets", 32)?;
    let scales_output =
        config["scale_decoder_outputs"].as_bool().unwrap_or(config["tie_word_embeddings"] != false);
    let stack = |path: &str, sizes: &Sizes, is_decoder| T5Stack {
        relative_bias: EmbeddingSpec {
            name: Name::new(format!(
                "{path}.block.0.layer.0.SelfAttention.relative_attention_bias"
            )),
            rows: buckets,
            features: heads,
        },
        stack: sizes.stack(&format!("{path}.block"), |_| layer(sizes, is_decoder, is_gated)),
        final_norm: sizes.rms_norm(Name::new(format!("{path}.final_layer_norm"))),
    };
    let t5 = T5Spec {
        embedding: sizes.embedding(Name::new("shared"), sizes.vocab),
        encoder: stack("encoder", &sizes, false),
        decoder: stack("decoder", &decoder_sizes, true),
        config: T5Config {
            buckets,
            max_distance: size_or(config, "relative_attention_max_distance", 128)?,
            scales_output,
            start_id: config["decoder_start_token_id"].as_i64().unwrap_or(0),
        },
    };
    Ok(Description {
        architecture: Architecture::EncoderDecoder(t5.into()),
        max_positions: sizes.max_positions,
        // transformers 5 writes `tie_word_embeddings: true` even for a T5 with a head of its own.
        tied_head: scales_output,
    })
}

fn layer(sizes: &Sizes, is_decoder: bool, is_gated: bool) -> LayerSpec {
    let norm = |sublayer: u8| sizes.rms_norm(Name::new(format!("layer.{sublayer}.layer_norm")));
    let attention = |path: &str| {
        sizes.attention(["q", "k", "v", "o"].map(|name| Name::new(format!("{path}.{name}"))), false)
    };
    let last = 1 + u8::from(is_decoder);
    let in_mlp = |name: &str| Name::new(format!("layer.{last}.DenseReluDense.{name}"));
    let up: &[&str] = if is_gated { &["wi_0", "wi_1"] } else { &["wi"] };
    LayerSpec {
        mixer_norm: norm(0),
        mixer: TokenMixer::Attention(attention("layer.0.SelfAttention")),
        output_norms: None,
        layer_input: None,
        output_scale: None,
        cross_attention: is_decoder.then(|| CrossAttentionSpec {
            norm: norm(1),
            attention: attention("layer.1.EncDecAttention"),
        }),
        feed_forward_norm: norm(last),
        feed_forward: FeedForward::Dense(MlpSpec {
            up: up.iter().map(|name| sizes.up(in_mlp(name), false)).collect(),
            activation: if is_gated { Activation::GegluTanh } else { Activation::Relu },
            down: sizes.down(in_mlp("wo"), false),
        }),
    }
}
