//! Llama and its relatives: Mistral, Qwen2 and Qwen3. They differ only in biases, windows and head norms.

use std::rc::Rc;

use anyhow::Result;
use nibble::model::{DecoderConfig, Family};

use super::decoder::{Decoder, Positions};
use super::loader::Loader;
use crate::layers::{Attention, Block, Mlp, Projection, Rope};

pub fn load(root: &Loader, config: &DecoderConfig) -> Result<Decoder> {
    let model = root.at("model");
    let embedding = model.at("embed_tokens").table(config.vocab, config.hidden)?;
    let blocks = config
        .windows
        .iter()
        .enumerate()
        .map(|(index, &window)| block(&model.at("layers").at(index), config, window).map(Rc::new));
    Ok(Decoder {
        positions: Positions::Rotary(Rope::new(config, root.context().device)),
        blocks: blocks.collect::<Result<_>>()?,
        norm: model.at("norm").rms_norm(config.hidden, config.norm_eps)?,
        head: root.at("lm_head").head(&embedding, config.tied_head)?,
        embedding,
        context: root.context(),
        recompute: false,
    })
}

fn block(layer: &Loader, config: &DecoderConfig, window: Option<i64>) -> Result<Block> {
    let &DecoderConfig { hidden, intermediate, head_dim, norm_eps, qkv_bias, mlp_bias, .. } = config;
    let (attention, mlp) = (layer.at("self_attn"), layer.at("mlp"));
    let head_norm = |name: &str| attention.at(name).rms_norm(head_dim, norm_eps);
    Ok(Block {
        attention_norm: layer.at("input_layernorm").rms_norm(hidden, norm_eps)?,
        attention: Attention {
            projection: Projection::Separate(Box::new([
                attention.at("q_proj").linear(hidden, config.heads * head_dim, qkv_bias)?,
                attention.at("k_proj").linear(hidden, config.kv_heads * head_dim, qkv_bias)?,
                attention.at("v_proj").linear(hidden, config.kv_heads * head_dim, qkv_bias)?,
            ])),
            output: attention.at("o_proj").linear(config.heads * head_dim, hidden, config.attention_output_bias)?,
            head_norms: match config.family {
                Family::Qwen3 => Some((head_norm("q_norm")?, head_norm("k_norm")?)),
                _ => None,
            },
            head_dim,
            window,
            compute: layer.precision().dense,
        },
        mlp_norm: layer.at("post_attention_layernorm").rms_norm(hidden, norm_eps)?,
        mlp: Mlp {
            gate: Some(mlp.at("gate_proj").linear(hidden, intermediate, mlp_bias)?),
            up: mlp.at("up_proj").linear(hidden, intermediate, mlp_bias)?,
            down: mlp.at("down_proj").linear(intermediate, hidden, mlp_bias)?,
        },
    })
}
