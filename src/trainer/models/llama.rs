//! Llama and its relatives: Mistral, Qwen2 and Qwen3. They differ only in biases, windows and head norms.

use anyhow::Result;
use nibble::model::{DecoderConfig, Family};

use super::Decoder;
use super::loader::Loader;
use crate::layers::{Attention, Block, Mlp, Rope};

pub fn load(root: &Loader, config: &DecoderConfig) -> Result<Decoder> {
    let model = root.at("model");
    let embedding = model.at("embed_tokens").table(config.vocab, config.hidden)?;
    let blocks =
        config.windows.iter().enumerate().map(|(index, &window)| block(&model.at("layers").at(index), config, window));
    let blocks = blocks.collect::<Result<_>>()?;
    let head = if config.tied_head {
        embedding.shallow_clone()
    } else {
        root.at("lm_head").table(config.vocab, config.hidden)?
    };
    Ok(Decoder {
        embedding,
        rope: Rope::new(config, root.context().device),
        blocks,
        norm: model.at("norm").norm(config.hidden, config.norm_eps)?,
        head: root.head(head),
        context: root.context(),
    })
}

fn block(layer: &Loader, config: &DecoderConfig, window: Option<i64>) -> Result<Block> {
    let &DecoderConfig { hidden, intermediate, head_dim, norm_eps, qkv_bias, mlp_bias, .. } = config;
    let (attention, mlp) = (layer.at("self_attn"), layer.at("mlp"));
    let head_norm = |name: &str| attention.at(name).norm(head_dim, norm_eps);
    Ok(Block {
        attention_norm: layer.at("input_layernorm").norm(hidden, norm_eps)?,
        attention: Attention {
            query: attention.at("q_proj").linear(hidden, config.heads * head_dim, qkv_bias)?,
            key: attention.at("k_proj").linear(hidden, config.kv_heads * head_dim, qkv_bias)?,
            value: attention.at("v_proj").linear(hidden, config.kv_heads * head_dim, qkv_bias)?,
            output: attention.at("o_proj").linear(config.heads * head_dim, hidden, config.attention_output_bias)?,
            head_norms: match config.family {
                Family::Qwen3 => Some((head_norm("q_norm")?, head_norm("k_norm")?)),
                _ => None,
            },
            head_dim,
            window,
        },
        mlp_norm: layer.at("post_attention_layernorm").norm(hidden, norm_eps)?,
        mlp: Mlp {
            gate: mlp.at("gate_proj").linear(hidden, intermediate, mlp_bias)?,
            up: mlp.at("up_proj").linear(hidden, intermediate, mlp_bias)?,
            down: mlp.at("down_proj").linear(intermediate, hidden, mlp_bias)?,
        },
    })
}
