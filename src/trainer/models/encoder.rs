//! BERT, DistilBERT, RoBERTa and XLM-R, which differ in their names. Their own dropout is not applied.

use anyhow::Result;
use nibble::model::{Family, TextConfig};
use tch::{Kind, Tensor};

use super::loader::Loader;
use super::{Sequences, look_up};
use crate::layers::{FusedLinear, Input, Norm, Padding, Pass};
use crate::runtime::context::{Compute, Context};

pub struct Encoder {
    words: Tensor,
    positions: Tensor,
    segments: Option<Tensor>,
    first_position: i64,
    norm: Norm,
    blocks: Vec<Block>,
    head_dim: i64,
    compute: Compute,
    context: Context,
}

/// Normalised after each half.
struct Block {
    projection: FusedLinear,
    output: FusedLinear,
    attention_norm: Norm,
    up: FusedLinear,
    down: FusedLinear,
    mlp_norm: Norm,
}

fn block(layer: &Loader, config: &TextConfig) -> Result<Block> {
    let linears = config.block_linears();
    let joined = |range: std::ops::Range<usize>| {
        let layers = linears[range]
            .iter()
            .map(|(name, [inputs, outputs])| layer.at(name).linear(*inputs, *outputs, true));
        anyhow::Ok(FusedLinear::new(layers.collect::<Result<Vec<_>>>()?, layer.precision().dense))
    };
    let norm = |name: &str| layer.at(name).layer_norm(config.hidden, config.norm_eps);
    let [first, second] = match config.family {
        Family::DistilBert => ["sa_layer_norm", "output_layer_norm"],
        _ => ["attention.output.LayerNorm", "output.LayerNorm"],
    };
    Ok(Block {
        projection: joined(0..3)?,
        output: joined(3..4)?,
        attention_norm: norm(first)?,
        up: joined(4..5)?,
        down: joined(5..6)?,
        mlp_norm: norm(second)?,
    })
}

pub fn load(root: &Loader, config: &TextConfig) -> Result<Encoder> {
    let embeddings = root.at(format!("{}embeddings", config.root));
    let table = |name: &str, rows| embeddings.at(name).table(rows, config.hidden);
    let blocks = root.at(format!("{}{}", config.root, config.family.blocks()));
    Ok(Encoder {
        words: table("word_embeddings", config.vocab)?,
        positions: table("position_embeddings", config.first_position + config.max_positions)?,
        segments: (config.segments > 0)
            .then(|| table("token_type_embeddings", config.segments))
            .transpose()?,
        first_position: config.first_position,
        norm: embeddings.at("LayerNorm").layer_norm(config.hidden, config.norm_eps)?,
        blocks: (0..config.windows.len())
            .map(|index| block(&blocks.at(index), config))
            .collect::<Result<_>>()?,
        head_dim: config.head_dim,
        compute: root.precision().dense,
        context: root.context(),
    })
}

impl Encoder {
    /// Of every token.
    pub fn hidden(&self, input: &Sequences, pass: Pass) -> Tensor {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        let (first, indices) = (self.first_position, |values: &[i64]| self.context.indices(values));
        let positions =
            Vec::from_iter(input.lengths.iter().flat_map(|length| first..first + length));
        let mut hidden = look_up(&self.words, &indices(&input.ids))
            + look_up(&self.positions, &indices(&positions));
        if let Some(table) = &self.segments {
            hidden += look_up(table, &indices(&input.segments).clamp_max(table.size()[0] - 1));
        }
        let (padding, kept) = (Padding::new(&input.lengths, self.context), |value: &Tensor| {
            Input::kept(value.to_kind(self.compute.held()))
        });
        self.blocks.iter().fold(self.norm.forward(&hidden, Kind::Float), |hidden, block| {
            let heads = padding.heads::<3>(
                &self.compute.round(&block.projection.forward(kept(&hidden), pass)),
                self.head_dim,
            );
            let attended = block
                .output
                .forward(kept(&padding.attend(heads.each_ref(), &padding.mask, None)), pass);
            let hidden = block.attention_norm.forward(&(hidden + attended), Kind::Float);
            let inner =
                Input::derived(&block.up.forward(kept(&hidden), pass), |inner| inner.gelu("none"));
            block.mlp_norm.forward(&(&hidden + block.down.forward(inner, pass)), Kind::Float)
        })
    }
}
