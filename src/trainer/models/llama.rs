//! Llama and its relatives: Mistral, Qwen2 and Qwen3. They differ only in biases, windows and head norms.

use std::rc::Rc;

use anyhow::Result;
use nibble::model::{Family, TextConfig};

use super::decoder::{Decoder, Positions};
use super::loader::Loader;
use crate::kernels::HeadLayout;
use crate::layers::{Activation, Attention, Block, FusedLinear, Mlp, Rope};

pub fn load(root: &Loader, config: &TextConfig) -> Result<Decoder> {
    let model = root.at(config.root.trim_end_matches('.'));
    let embedding = model.at("embed_tokens").table(config.vocab, config.hidden)?;
    let blocks =
        config.windows.iter().enumerate().map(|(index, &window)| {
            block(&model.at("layers").at(index), config, window).map(Rc::new)
        });
    Ok(Decoder {
        tower: config
            .vision_encoder
            .as_ref()
            .map(|vision_encoder| super::Tower::load(root, vision_encoder).map(Box::new))
            .transpose()?,
        positions: Positions::Rotary(Rope::new(config, root.context().device)),
        blocks: blocks.collect::<Result<_>>()?,
        norm: model.at("norm").rms_norm(config.hidden, config.norm_eps)?,
        head: root.at("lm_head").head(&embedding, config.tied_head)?,
        embedding,
        context: root.context(),
        recompute: false,
    })
}

fn block(layer: &Loader, config: &TextConfig, window: Option<i64>) -> Result<Block> {
    let &TextConfig { hidden, intermediate, head_dim, norm_eps, qkv_bias, mlp_bias, .. } = config;
    let (attention, mlp) = (layer.at("self_attn"), layer.at("mlp"));
    let head_norm = |name: &str| attention.at(name).rms_norm(head_dim, norm_eps);
    let (heads, compute) = (
        HeadLayout { queries: config.heads, keys: config.kv_heads, size: head_dim, window },
        layer.precision().dense,
    );
    let project =
        |name: &str, count: i64| attention.at(name).linear(hidden, count * head_dim, qkv_bias);
    let widen = |name: &str| mlp.at(name).linear(hidden, intermediate, mlp_bias);
    Ok(Block {
        attention_norm: layer.at("input_layernorm").rms_norm(hidden, norm_eps)?,
        attention: Attention {
            projection: FusedLinear::new(
                [
                    project("q_proj", heads.queries)?,
                    project("k_proj", heads.keys)?,
                    project("v_proj", heads.keys)?,
                ],
                compute,
            ),
            output: FusedLinear::new(
                [attention.at("o_proj").linear(
                    heads.queries * head_dim,
                    hidden,
                    config.attention_output_bias,
                )?],
                compute,
            ),
            head_norms: match config.family {
                Family::Qwen3 => Some((head_norm("q_norm")?, head_norm("k_norm")?)),
                _ => None,
            },
            heads,
            compute,
        },
        mlp_norm: layer.at("post_attention_layernorm").rms_norm(hidden, norm_eps)?,
        mlp: Mlp {
            up: FusedLinear::new([widen("gate_proj")?, widen("up_proj")?], compute),
            activation: Activation::Swiglu(compute.kernels),
            down: FusedLinear::new(
                [mlp.at("down_proj").linear(intermediate, hidden, mlp_bias)?],
                compute,
            ),
        },
    })
}
