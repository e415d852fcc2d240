//! A decoder-only language model of any family, built from the family's description.

use std::rc::Rc;

use anyhow::Result;
use nibble::model::TextConfig;
use nibble::model::architecture::DecoderSpec;
use nibble::model::layer_spec::{AttentionSpec, LayerSpec, TokenMixer};
use tch::{Kind, Tensor};

use super::loader::Loader;
use super::positions::Positions;
use super::tower::{Embedded, PlacedImages};
use super::{ImageInput, Tower, from_spec, look_up};
use crate::kernels::HeadLayout;
use crate::layers::{Attention, Block, KeyValues, Norm, Pass, Score, Weight, cross_entropy};
use crate::runtime::context::Context;

/// Returns the tokens' `[tokens, hidden]` embeddings, multiplied by the family's scale.
pub(super) fn embed_tokens(table: &Tensor, scale: Option<f64>, ids: &Tensor) -> Tensor {
    scale.into_iter().fold(look_up(table, ids), |embedded, scale| embedded * scale)
}

pub struct Decoder {
    pub embedding: Tensor,
    embedding_scale: Option<f64>,
    pub tower: Option<Box<Tower>>,
    pub positions: Positions,
    pub blocks: Vec<Rc<Block>>,
    pub norm: Norm,
    pub head: Weight,
    pub context: Context,
    /// Whether gradient checkpointing is on, which trades a second forward pass for keeping only
    /// one block's activations at a time.
    pub recompute: bool,
}

/// Loads the modules in a fixed order, which becomes the order of the trainable parameters.
pub fn load(root: &Loader, config: &TextConfig, spec: &DecoderSpec) -> Result<Decoder> {
    let body = from_spec::body(root, config);
    let embedding = from_spec::embedding(&body, &spec.embedding)?;
    let tower = config.vision_encoder.as_ref().map(|encoder| Tower::load(root, encoder));
    Ok(Decoder {
        tower: tower.transpose()?.map(Box::new),
        positions: Positions::load(&body, spec)?,
        blocks: from_spec::layers(&body, &spec.stack, load_block)?,
        norm: from_spec::norm(&body, &spec.final_norm)?,
        head: root.at("lm_head").head(&embedding, config.tied_head)?,
        embedding,
        embedding_scale: spec.embedding_scale,
        context: root.context(),
        recompute: false,
    })
}

pub(super) fn load_block(layer: &Loader, spec: &LayerSpec) -> Result<Rc<Block>> {
    Ok(Rc::new(Block {
        attention_norm: from_spec::norm(layer, &spec.mixer_norm)?,
        attention: match &spec.mixer {
            TokenMixer::Attention(attention) => load_attention(layer, attention)?,
        },
        mlp_norm: from_spec::norm(layer, &spec.feed_forward_norm)?,
        mlp: from_spec::feed_forward(layer, &spec.feed_forward)?,
        output_norms: match &spec.output_norms {
            Some([first, second]) => {
                [Some(from_spec::norm(layer, first)?), Some(from_spec::norm(layer, second)?)]
            }
            None => [None, None],
        },
    }))
}

fn load_attention(layer: &Loader, spec: &AttentionSpec) -> Result<Attention> {
    Ok(Attention {
        projection: from_spec::linears(layer, &spec.qkv)?,
        output: from_spec::linears(layer, [&spec.output])?,
        qk_norms: match &spec.qk_norms {
            Some([query, key]) => {
                Some((from_spec::norm(layer, query)?, from_spec::norm(layer, key)?))
            }
            None => None,
        },
        heads: HeadLayout {
            queries: spec.heads,
            keys: spec.kv_heads,
            size: spec.head_dim,
            window: spec.window,
        },
        rope: spec.rope,
        query_scale: spec.query_scale,
        compute: layer.precision().dense,
    })
}

/// The KV cache that generation keeps between tokens. All of its rows are equally long.
pub struct KvCache {
    tokens_per_row: i64,
    /// A row has this many more tokens than rotary positions, since an image's tokens share some.
    shared_positions: i64,
    /// The keys and values, indexed by block and then by row.
    blocks: Vec<Vec<KeyValues>>,
    /// The `[rows, tokens, hidden]` embeddings so far, which are kept only if the keys may go stale.
    embedded: Option<Tensor>,
}

impl KvCache {
    pub fn for_one_row(decoder: &Decoder) -> KvCache {
        KvCache {
            tokens_per_row: 0,
            shared_positions: 0,
            blocks: vec![vec![KeyValues::default()]; decoder.blocks.len()],
            embedded: None,
        }
    }

    /// Copies the one row `rows` times, to continue a prompt in several ways without rereading it.
    pub fn fork(&mut self, rows: usize) {
        for block in &mut self.blocks {
            block.resize(rows, block[0].clone());
        }
        self.embedded = self.embedded.take().map(|row| row.expand([rows as i64, -1, -1], false));
    }

    /// Notes the new tokens of `rows` rows. If the longer rows have other rotary frequencies, this
    /// empties the cache, and returns all of the tokens for them to be read again.
    fn take_stale(&mut self, positions: &Positions, tokens: &Tensor, rows: i64) -> Option<Tensor> {
        positions.varying().next()?;
        let new = tokens.view([rows, -1, tokens.size()[1]]);
        let all = Tensor::cat(&Vec::from_iter(self.embedded.take().into_iter().chain([new])), 1);
        let (then, now) = (self.tokens_per_row, all.size()[1]);
        let all = self.embedded.insert(all);
        if then == 0
            || positions.varying().all(|rope| rope.frequencies(then) == rope.frequencies(now))
        {
            return None;
        }
        self.tokens_per_row = 0;
        self.blocks.iter_mut().flatten().for_each(|row| *row = KeyValues::default());
        Some(all.flatten(0, 1))
    }
}

impl Decoder {
    /// Returns the `[wanted, hidden]` states after the final norm, ready for the head. `ids` holds
    /// rows of `lengths` tokens, packed end to end.
    pub fn hidden(
        &self,
        ids: &[i64],
        lengths: &[i64],
        wanted: &[i64],
        cache: Option<&mut KvCache>,
        pass: Pass,
    ) -> Tensor {
        self.hidden_after(self.embed(ids, &[], pass), lengths, wanted, cache, pass)
    }

    /// Returns the `[tokens, hidden]` embeddings. The images' features replace the image tokens in
    /// `ids`, in order.
    pub fn embed(&self, ids: &[i64], images: &[ImageInput], pass: Pass) -> Embedded {
        let words = embed_tokens(&self.embedding, self.embedding_scale, &self.context.indices(ids));
        match &self.tower {
            Some(tower) => tower.place(words, ids, images, pass),
            None => (words, PlacedImages::default()),
        }
    }

    /// Does what [`Self::hidden`] does, from tokens that are already embedded.
    pub fn hidden_after(
        &self,
        (tokens, images): Embedded,
        lengths: &[i64],
        wanted: &[i64],
        mut cache: Option<&mut KvCache>,
        pass: Pass,
    ) -> Tensor {
        let past = cache.as_ref().map_or(0, |cache| cache.tokens_per_row);
        let count = lengths.len();
        let stale = cache
            .as_mut()
            .and_then(|cache| cache.take_stale(&self.positions, &tokens, count as i64));
        let (tokens, lengths, wanted, past) = match stale {
            Some(all) => {
                let moved = wanted.iter().map(|at| at + (at / lengths[0] + 1) * past);
                (all, &vec![past + lengths[0]; count][..], &Vec::from_iter(moved)[..], 0)
            }
            None => (tokens, lengths, wanted, past),
        };
        let wanted = self.context.indices(wanted);
        let first = past - cache.as_ref().map_or(0, |cache| cache.shared_positions);
        let (mut hidden, mut rows) = self.positions.apply(tokens, lengths, first, self.context);
        self.positions.place_images(&mut rows, &images, first, self.context);
        let rows = Rc::new(rows);
        for (index, block) in self.blocks.iter().enumerate() {
            let pass = match pass {
                Pass::Train { seed, step } => {
                    Pass::Train { seed: seed.wrapping_add(index as i64), step }
                }
                other => other,
            };
            let cache = cache.as_mut().map_or(&mut [][..], |cache| &mut cache.blocks[index]);
            hidden = match pass {
                Pass::Train { .. } if self.recompute => {
                    block.forward_checkpointed(&hidden, &rows, pass)
                }
                _ => block.forward(&hidden, &rows, cache, pass),
            };
            hidden = images.add_after_block(index, hidden);
        }
        if let Some(cache) = cache {
            cache.shared_positions += images.shared_positions();
            cache.tokens_per_row += lengths[0];
        }
        let kind = self.blocks[0].attention.compute.storage_kind();
        self.norm.forward(&hidden.index_select(0, &wanted), kind)
    }

    pub fn logits(&self, hidden: &Tensor) -> Tensor {
        self.head.multiply(hidden, Kind::Float, Pass::Eval)
    }

    pub fn score(&self, hidden: &Tensor, labels: &[i64]) -> Score {
        cross_entropy(hidden, &self.head, &self.context.indices(labels), self.context)
    }
}
