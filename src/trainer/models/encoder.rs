//! A bidirectional encoder, as BERT or ModernBERT. The model's own dropout is not applied.

mod local_attention;

use std::collections::HashMap;

use anyhow::Result;
use nibble::model::TextConfig;
use nibble::model::architecture::{EncoderSpec, NormPlacement, PositionEncoding};
use nibble::model::layer_spec::LayerSpec;
use tch::{Kind, Tensor};

use super::loader::Loader;
use super::{Sequences, from_spec, look_up};
use crate::kernels::{HeadLayout, Rotation};
use crate::layers::{FusedLinear, Input, Mlp, Norm, Padding, Pass, Rope};
use crate::runtime::context::{Compute, Context};
use local_attention::LocalAttention;

pub struct Encoder {
    words: Tensor,
    learned_positions: Option<Tensor>,
    ropes: Vec<Rope>,
    token_types: Option<Tensor>,
    first_position: i64,
    norm: Norm,
    blocks: Vec<Block>,
    /// Only an encoder of pre-norm blocks has this.
    final_norm: Option<Norm>,
    compute: Compute,
    context: Context,
}

struct Block {
    qkv: FusedLinear,
    output: FusedLinear,
    heads: HeadLayout,
    rope: Option<usize>,
    attention_norm: Option<Norm>,
    mlp: Mlp,
    mlp_norm: Norm,
}

/// What the blocks need to know of one batch's rows.
struct Rows {
    padding: Padding,
    rotations: Vec<Rotation>,
    /// This has an entry for each window that is too short to span the longest row.
    local: HashMap<i64, LocalAttention>,
}

fn load_block(layer: &Loader, spec: &LayerSpec, has_attention_norm: bool) -> Result<Block> {
    let attention = spec.attention().expect("an encoder has ordinary attention");
    let attention_norm = || from_spec::norm(layer, &spec.mixer_norm);
    Ok(Block {
        qkv: from_spec::linears(layer, &attention.qkv)?,
        output: from_spec::linears(layer, [&attention.output])?,
        heads: HeadLayout {
            queries: attention.heads,
            keys: attention.kv_heads,
            size: attention.head_dim,
            window: attention.window,
        },
        rope: attention.rope,
        attention_norm: has_attention_norm.then(attention_norm).transpose()?,
        mlp: from_spec::mlp(layer, spec.dense_mlp().expect("an encoder has no experts"))?,
        mlp_norm: from_spec::norm(layer, &spec.feed_forward_norm)?,
    })
}

pub fn load(root: &Loader, config: &TextConfig, spec: &EncoderSpec) -> Result<Encoder> {
    let body = from_spec::body(root, config);
    let embedding = |table| from_spec::embedding(&body, table);
    let words = embedding(&spec.embedding)?;
    let (learned_positions, ropes) = match &spec.positions {
        PositionEncoding::Learned(table) => (Some(embedding(table)?), &[][..]),
        PositionEncoding::Rotary(ropes) => (None, &ropes[..]),
    };
    let block = |(index, layer)| {
        load_block(&body.at(&spec.stack.path).at(index), layer, spec.has_mixer_norm(index))
    };
    Ok(Encoder {
        words,
        learned_positions,
        ropes: ropes.iter().map(|rope| Rope::new(rope, root.context().device)).collect(),
        token_types: spec.token_types.as_ref().map(embedding).transpose()?,
        first_position: spec.first_position,
        norm: from_spec::norm(&body, &spec.embedding_norm)?,
        blocks: spec.stack.layers.iter().enumerate().map(block).collect::<Result<_>>()?,
        final_norm: match &spec.norm_placement {
            NormPlacement::Post => None,
            NormPlacement::Pre { final_norm } => Some(from_spec::norm(&body, final_norm)?),
        },
        compute: root.precision().dense,
        context: root.context(),
    })
}

impl Encoder {
    /// Returns the `[tokens, hidden]` states of all tokens, as transformers' `AutoModel` does.
    pub fn hidden(&self, input: &Sequences, pass: Pass) -> Tensor {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        let first = self.first_position;
        let indices = |values: &[i64]| self.context.indices(values);
        let positions = input.lengths.iter().flat_map(|length| first..first + length);
        let positions = indices(&Vec::from_iter(positions));
        let mut hidden = look_up(&self.words, &indices(&input.ids));
        if let Some(table) = &self.learned_positions {
            hidden += look_up(table, &positions);
        }
        if let Some(table) = &self.token_types {
            hidden += look_up(table, &indices(&input.segments).clamp_max(table.size()[0] - 1));
        }
        let hidden = self.norm.forward(&hidden, Kind::Float);
        let rows = self.rows(&input.lengths, &positions);
        let blocks = self.blocks.iter();
        match &self.final_norm {
            None => blocks.fold(hidden, |hidden, block| self.post_norm(block, hidden, &rows, pass)),
            Some(norm) => norm.forward(
                &blocks.fold(hidden, |hidden, block| self.pre_norm(block, hidden, &rows, pass)),
                Kind::Float,
            ),
        }
    }

    fn rows(&self, lengths: &[i64], positions: &Tensor) -> Rows {
        let padding = Padding::new(lengths, self.context);
        let mut local = HashMap::new();
        let windows = self.blocks.iter().filter_map(|block| block.heads.window);
        for window in windows.filter(|window| *window < padding.longest) {
            local.entry(window).or_insert_with(|| {
                LocalAttention::new(lengths, window, self.compute.storage_kind(), self.context)
            });
        }
        let rotations = self
            .ropes
            .iter()
            .map(|rope| rope.at(positions, lengths, &vec![0; lengths.len()]))
            .collect();
        Rows { padding, rotations, local }
    }

    fn kept(&self, value: &Tensor) -> Input {
        Input::kept(value.to_kind(self.compute.storage_kind()))
    }

    /// Computes `x = norm(x + attention(x))`, and then `x = norm(x + mlp(x))`.
    fn post_norm(&self, block: &Block, hidden: Tensor, rows: &Rows, pass: Pass) -> Tensor {
        let attended = self.attention(block, self.kept(&hidden), rows, pass);
        let norms = block.attention_norm.iter();
        let hidden = norms.fold(hidden + attended, |sum, norm| norm.forward(&sum, Kind::Float));
        block
            .mlp_norm
            .forward(&(&hidden + block.mlp.forward(self.kept(&hidden), pass)), Kind::Float)
    }

    /// Computes `x += attention(norm(x))`, and then `x += mlp(norm(x))`.
    fn pre_norm(&self, block: &Block, hidden: Tensor, rows: &Rows, pass: Pass) -> Tensor {
        let kind = self.compute.storage_kind();
        let input = match &block.attention_norm {
            Some(norm) => norm.feed(&hidden, kind),
            None => self.kept(&hidden),
        };
        let hidden = &hidden + self.attention(block, input, rows, pass);
        &hidden + block.mlp.forward(block.mlp_norm.feed(&hidden, kind), pass)
    }

    fn attention(&self, block: &Block, input: Input, rows: &Rows, pass: Pass) -> Tensor {
        let Rows { padding, rotations, local } = rows;
        let mut qkv = block.qkv.forward(input, pass);
        if let Some(index) = block.rope {
            qkv = rotations[index].apply(&qkv, block.heads, self.compute.kernels);
        }
        let (qkv, head_dim) = (self.compute.round(&qkv), block.heads.size);
        let attended = match block.heads.window.and_then(|window| local.get(&window)) {
            Some(local) => local.attend(&qkv, head_dim),
            None => {
                padding.attend(padding.heads::<3>(&qkv, head_dim).each_ref(), &padding.mask, None)
            }
        };
        block.output.forward(self.kept(&attended), pass)
    }
}
