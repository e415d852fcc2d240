//! A bidirectional encoder of BERT's kind. The model's own dropout is not applied.

use anyhow::Result;
use nibble::model::TextConfig;
use nibble::model::architecture::EncoderSpec;
use nibble::model::layer_spec::LayerSpec;
use tch::{Kind, Tensor};

use super::loader::Loader;
use super::{Sequences, from_spec, look_up};
use crate::layers::{FusedLinear, Input, Mlp, Norm, Padding, Pass};
use crate::runtime::context::{Compute, Context};

pub struct Encoder {
    words: Tensor,
    positions: Tensor,
    token_types: Option<Tensor>,
    first_position: i64,
    norm: Norm,
    blocks: Vec<Block>,
    compute: Compute,
    context: Context,
}

/// A post-norm block: `x = norm(x + attention(x))`, and then `x = norm(x + mlp(x))`.
struct Block {
    qkv: FusedLinear,
    output: FusedLinear,
    head_dim: i64,
    attention_norm: Norm,
    mlp: Mlp,
    mlp_norm: Norm,
}

fn load_block(layer: &Loader, spec: &LayerSpec) -> Result<Block> {
    let attention = spec.attention().expect("an encoder has ordinary attention");
    Ok(Block {
        qkv: from_spec::linears(layer, &attention.qkv)?,
        output: from_spec::linears(layer, [&attention.output])?,
        head_dim: attention.head_dim,
        attention_norm: from_spec::norm(layer, &spec.mixer_norm)?,
        mlp: from_spec::mlp(layer, spec.dense_mlp().expect("an encoder has no experts"))?,
        mlp_norm: from_spec::norm(layer, &spec.feed_forward_norm)?,
    })
}

pub fn load(root: &Loader, config: &TextConfig, spec: &EncoderSpec) -> Result<Encoder> {
    let body = from_spec::body(root, config);
    let embedding = |table| from_spec::embedding(&body, table);
    Ok(Encoder {
        words: embedding(&spec.embedding)?,
        positions: embedding(&spec.positions)?,
        token_types: spec.token_types.as_ref().map(embedding).transpose()?,
        first_position: spec.first_position,
        norm: from_spec::norm(&body, &spec.embedding_norm)?,
        blocks: from_spec::layers(&body, &spec.stack, load_block)?,
        compute: root.precision().dense,
        context: root.context(),
    })
}

impl Encoder {
    /// Returns the `[tokens, hidden]` states of all tokens, as transformers' `BertModel` does.
    pub fn hidden(&self, input: &Sequences, pass: Pass) -> Tensor {
        if let Pass::Train { seed, .. } = pass {
            tch::manual_seed(seed);
        }
        let first = self.first_position;
        let indices = |values: &[i64]| self.context.indices(values);
        let positions =
            Vec::from_iter(input.lengths.iter().flat_map(|length| first..first + length));
        let mut hidden = look_up(&self.words, &indices(&input.ids))
            + look_up(&self.positions, &indices(&positions));
        if let Some(table) = &self.token_types {
            hidden += look_up(table, &indices(&input.segments).clamp_max(table.size()[0] - 1));
        }
        let padding = Padding::new(&input.lengths, self.context);
        let kept = |value: &Tensor| Input::kept(value.to_kind(self.compute.storage_kind()));
        self.blocks.iter().fold(self.norm.forward(&hidden, Kind::Float), |hidden, block| {
            let heads = padding.heads::<3>(
                &self.compute.round(&block.qkv.forward(kept(&hidden), pass)),
                block.head_dim,
            );
            let attended = block
                .output
                .forward(kept(&padding.attend(heads.each_ref(), &padding.mask, None)), pass);
            let hidden = block.attention_norm.forward(&(hidden + attended), Kind::Float);
            let transformed = block.mlp.forward(kept(&hidden), pass);
            block.mlp_norm.forward(&(&hidden + transformed), Kind::Float)
        })
    }
}
