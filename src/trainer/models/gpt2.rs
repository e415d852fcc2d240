//! GPT-2: learned positions, LayerNorm, and weights stored inputs first. Its own dropout is not applied.

use std::rc::Rc;

use anyhow::Result;
use nibble::model::DecoderConfig;

use super::decoder::{Decoder, Positions};
use super::loader::Loader;
use crate::layers::{Attention, Block, Mlp, Projection};

pub fn load(root: &Loader, config: &DecoderConfig) -> Result<Decoder> {
    let model = root.at("transformer");
    let embedding = model.at("wte").table(config.vocab, config.hidden)?;
    let blocks = (0..config.windows.len()).map(|index| block(&model.at("h").at(index), config).map(Rc::new));
    Ok(Decoder {
        positions: Positions::Learned(model.at("wpe").table(config.max_positions, config.hidden)?),
        blocks: blocks.collect::<Result<_>>()?,
        norm: model.at("ln_f").layer_norm(config.hidden, config.norm_eps)?,
        head: root.at("lm_head").head(&embedding, config.tied_head)?,
        embedding,
        context: root.context(),
        recompute: false,
    })
}

fn block(layer: &Loader, config: &DecoderConfig) -> Result<Block> {
    let &DecoderConfig { hidden, intermediate, head_dim, norm_eps, .. } = config;
    Ok(Block {
        attention_norm: layer.at("ln_1").layer_norm(hidden, norm_eps)?,
        attention: Attention {
            projection: Projection::Fused(Box::new(layer.at("attn.c_attn").conv1d(hidden, 3 * hidden)?)),
            output: layer.at("attn.c_proj").conv1d(hidden, hidden)?,
            head_norms: None,
            head_dim,
            window: None,
            compute: layer.precision().dense,
        },
        mlp_norm: layer.at("ln_2").layer_norm(hidden, norm_eps)?,
        mlp: Mlp {
            gate: None,
            up: layer.at("mlp.c_fc").conv1d(hidden, intermediate)?,
            down: layer.at("mlp.c_proj").conv1d(intermediate, hidden)?,
        },
    })
}
