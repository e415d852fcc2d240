//! GPT-2: learned positions, LayerNorm, and weights stored inputs first. Its own dropout is not applied.

use std::rc::Rc;

use anyhow::Result;
use nibble::model::TextConfig;

use super::decoder::{Decoder, Positions};
use super::loader::Loader;
use crate::kernels::HeadLayout;
use crate::layers::{Activation, Attention, Block, FusedLinear, Mlp};

pub fn load(root: &Loader, config: &TextConfig) -> Result<Decoder> {
    let model = root.at("transformer");
    let embedding = model.at("wte").table(config.vocab, config.hidden)?;
    let blocks =
        (0..config.windows.len()).map(|index| block(&model.at("h").at(index), config).map(Rc::new));
    Ok(Decoder {
        tower: None,
        positions: Positions::Learned(model.at("wpe").table(config.max_positions, config.hidden)?),
        blocks: blocks.collect::<Result<_>>()?,
        norm: model.at("ln_f").layer_norm(config.hidden, config.norm_eps)?,
        head: root.at("lm_head").head(&embedding, config.tied_head)?,
        embedding,
        context: root.context(),
        recompute: false,
    })
}

fn block(layer: &Loader, config: &TextConfig) -> Result<Block> {
    let &TextConfig { hidden, intermediate, head_dim, norm_eps, .. } = config;
    let compute = layer.precision().dense;
    let linear = |name: &str, inputs, outputs| {
        layer.at(name).conv1d(inputs, outputs).map(|only| FusedLinear::new([only], compute))
    };
    Ok(Block {
        attention_norm: layer.at("ln_1").layer_norm(hidden, norm_eps)?,
        attention: Attention {
            projection: linear("attn.c_attn", hidden, 3 * hidden)?,
            output: linear("attn.c_proj", hidden, hidden)?,
            heads: HeadLayout {
                queries: config.heads,
                keys: config.heads,
                size: head_dim,
                window: None,
            },
            head_norms: None,
            compute,
        },
        mlp_norm: layer.at("ln_2").layer_norm(hidden, norm_eps)?,
        mlp: Mlp {
            up: linear("mlp.c_fc", hidden, intermediate)?,
            activation: Activation::Gelu,
            down: linear("mlp.c_proj", intermediate, hidden)?,
        },
    })
}
