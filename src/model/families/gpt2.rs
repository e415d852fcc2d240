//! GPT-2: learned positions, LayerNorm and `Conv1D` layers. Its own dropout is not applied.

use serde_json::Value;

use super::sizes::num_layers;
use super::{Description, Family, Sizes};
use crate::model::architecture::{Architecture, DecoderSpec, GgufSpec, PositionEncoding};
use crate::model::layer_spec::{
    Activation, AttentionSpec, FeedForward, KeyValueSource, LayerSpec, LinearSpec, MlpSpec, Name,
    NormKind, TokenMixer,
};
use crate::model::setting::{require, size, size_or};
use crate::util::i18n::Message;

pub const FAMILY: Family =
    Family { model_types: &["gpt2"], root: "transformer.", obeys_tokenizer_class: true, describe };

fn describe(config: &Value) -> Result<Description, Message> {
    require(config, "scale_attn_weights", true)?;
    require(config, "scale_attn_by_inverse_layer_idx", false)?;
    require(config, "add_cross_attention", false)?;
    require(config, "activation_function", "gelu_pytorch_tanh")
        .or_else(|_| require(config, "activation_function", "gelu_new"))?;
    let hidden = size(config, "n_embd")?;
    let heads = size(config, "n_head")?;
    let sizes = Sizes {
        vocab: size(config, "vocab_size")?,
        hidden,
        intermediate: size_or(config, "n_inner", 4 * hidden)?,
        heads,
        kv_heads: heads,
        head_dim: hidden / heads,
        num_layers: num_layers(config, "n_layer")?,
        max_positions: size_or(config, "n_positions", 1024)?,
        norm_eps: config["layer_norm_epsilon"].as_f64().unwrap_or(1e-5),
        rms_norm: NormKind::RmsNorm,
    };
    let positions = sizes.embedding(Name::with_gguf("wpe", "position_embd"), sizes.max_positions);
    let decoder = DecoderSpec {
        embedding: sizes.embedding(Name::with_gguf("wte", "token_embd"), sizes.vocab),
        embedding_scale: None,
        positions: PositionEncoding::Learned(positions),
        stack: sizes.stack("h", |_| layer(&sizes)),
        final_norm: sizes.layer_norm(Name::with_gguf("ln_f", "output_norm")),
        layer_inputs: None,
        logit_cap: None,
        classifies: true,
        gguf: GgufSpec::new("gpt2"),
    };
    Ok(Description {
        architecture: Architecture::Decoder(decoder.into()),
        max_positions: sizes.max_positions,
        tied_head: config["tie_word_embeddings"] != false,
    })
}

fn layer(sizes: &Sizes) -> LayerSpec {
    let Sizes { hidden, intermediate, heads, kv_heads, head_dim, .. } = *sizes;
    let conv1d = |path, gguf, inputs, outputs| LinearSpec {
        inputs_first: true,
        ..LinearSpec::new(Name::with_gguf(path, gguf), inputs, outputs, true)
    };
    LayerSpec {
        mixer_norm: sizes.layer_norm(Name::with_gguf("ln_1", "attn_norm")),
        mixer: TokenMixer::Attention(AttentionSpec {
            qkv: vec![conv1d("attn.c_attn", "attn_qkv", hidden, 3 * hidden)],
            output: conv1d("attn.c_proj", "attn_output", hidden, hidden),
            qk_norms: None,
            heads,
            kv_heads,
            head_dim,
            window: None,
            rope: None,
            query_scale: None,
            key_values: KeyValueSource::Projected,
            normalizes_values: false,
            shares_key_values: false,
            has_output_gate: false,
            sinks: None,
        }),
        output_norms: None,
        layer_input: None,
        output_scale: None,
        cross_attention: None,
        feed_forward_norm: sizes.layer_norm(Name::with_gguf("ln_2", "ffn_norm")),
        feed_forward: FeedForward::Dense(MlpSpec {
            up: vec![conv1d("mlp.c_fc", "ffn_up", hidden, intermediate)],
            activation: Activation::GeluTanh,
            down: conv1d("mlp.c_proj", "ffn_down", intermediate, hidden),
        }),
    }
}
