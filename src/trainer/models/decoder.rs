//! A decoder-only language model of any family, built from the family's description.

pub(super) mod blocks;
pub(super) mod embedder;

use std::rc::Rc;

use anyhow::Result;
use nibble::model::TextConfig;
use nibble::model::architecture::DecoderSpec;
use tch::{Kind, Tensor};

use super::loader::Loader;
use super::positions::Positions;
use super::tower::{Embedded, PlacedImages};
use super::{ImageInput, Tower, from_spec};
use crate::layers::{
    Block, Head, LayerCache, Norm, Pass, Score, cross_entropy, load_balancing_loss,
};
use crate::runtime::context::Context;
use embedder::Embedder;

pub struct Decoder {
    pub embedder: Embedder,
    pub tower: Option<Box<Tower>>,
    pub positions: Positions,
    pub blocks: Vec<Rc<Block>>,
    pub norm: Norm,
    pub head: Head,
    pub context: Context,
    /// Whether gradient checkpointing is on, which trades a second forward pass for keeping only
    /// one block's activations at a time.
    pub recompute: bool,
    /// This is the routers' `top_k` and the weight of their load-balancing loss, if the job has one.
    load_balancing: Option<(i64, f64)>,
}

/// Loads the modules in a fixed order, which becomes the order of the trainable parameters.
pub fn load(root: &Loader, config: &TextConfig, spec: &DecoderSpec) -> Result<Decoder> {
    let body = from_spec::body(root, config);
    let embedder = Embedder::load(&body, spec)?;
    let mixture = spec.stack.layers.iter().find_map(|layer| layer.mixture());
    let weight = Some(root.params().training.router_aux_loss_coef).filter(|weight| *weight > 0.0);
    let tower = config.vision_encoder.as_ref().map(|encoder| Tower::load(root, encoder));
    Ok(Decoder {
        tower: tower.transpose()?.map(Box::new),
        positions: Positions::load(&body, spec)?,
        blocks: (0..spec.stack.num_layers())
            .map(|index| blocks::load(&body, &spec.stack, index))
            .collect::<Result<_>>()?,
        norm: from_spec::norm(&body, &spec.final_norm)?,
        head: root.at("lm_head").head(&embedder.table, config.tied_head, spec.logit_cap)?,
        embedder,
        context: root.context(),
        recompute: false,
        load_balancing: mixture.map(|mixture| mixture.router.routing.top_k).zip(weight),
    })
}

/// The KV cache that generation keeps between tokens. All of its rows are equally long.
pub struct KvCache {
    tokens_per_row: i64,
    /// A row has this many more tokens than rotary positions, since an image's tokens share some.
    shared_positions: i64,
    /// What each mixer remembers, indexed by block and then by row.
    blocks: Vec<Vec<LayerCache>>,
    /// The `[rows, tokens, hidden]` embeddings so far, which are kept only if the keys may go stale.
    embedded: Option<Tensor>,
}

impl KvCache {
    pub fn for_one_row(decoder: &Decoder) -> KvCache {
        KvCache {
            tokens_per_row: 0,
            shared_positions: 0,
            blocks: vec![vec![LayerCache::default()]; decoder.blocks.len()],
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
        self.blocks.iter_mut().flatten().for_each(|row| *row = LayerCache::default());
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
        let words = self.embedder.embed(&self.context.indices(ids));
        match &self.tower {
            Some(tower) => tower.place(words, ids, images, pass),
            None => (words, PlacedImages::default()),
        }
    }

    /// Does what [`Self::hidden`] does, from tokens that are already embedded.
    pub fn hidden_after(
        &self,
        embedded: Embedded,
        lengths: &[i64],
        wanted: &[i64],
        cache: Option<&mut KvCache>,
        pass: Pass,
    ) -> Tensor {
        self.run(embedded, lengths, wanted, cache, pass).0
    }

    /// Scores the `labels` that the positions `wanted` predict. In training, the loss also has the
    /// routers' load-balancing loss once for each label, if the job asks for that.
    pub fn score_after(
        &self,
        embedded: Embedded,
        lengths: &[i64],
        [wanted, labels]: [&[i64]; 2],
        pass: Pass,
    ) -> Score {
        let (hidden, router_scores) = self.run(embedded, lengths, wanted, None, pass);
        let mut score = self.score(&hidden, labels);
        if let Some(((top_k, weight), scores)) = self.load_balancing.zip(router_scores) {
            score.loss =
                &score.loss + load_balancing_loss(&scores, top_k) * (weight * labels.len() as f64);
        }
        score
    }

    /// Returns the final states, and the routers' scores if a load-balancing loss needs them.
    fn run(
        &self,
        (tokens, images): Embedded,
        lengths: &[i64],
        wanted: &[i64],
        mut cache: Option<&mut KvCache>,
        pass: Pass,
    ) -> (Tensor, Option<Vec<Tensor>>) {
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
        let (tokens, mut rows) = self.positions.apply(tokens, lengths, first, self.context);
        self.positions.place_images(&mut rows, &images, first, self.context);
        let mut stream = self.embedder.stream(tokens, rows);
        let is_training = matches!(pass, Pass::Train { .. });
        stream.router_scores = (is_training && self.load_balancing.is_some()).then(Vec::new);
        for (index, block) in self.blocks.iter().enumerate() {
            let pass = match pass {
                Pass::Train { seed, step } => {
                    Pass::Train { seed: seed.wrapping_add(index as i64), step }
                }
                other => other,
            };
            let cache = cache.as_mut().map_or(&mut [][..], |cache| &mut cache.blocks[index]);
            if is_training && self.recompute {
                block.forward_checkpointed(&mut stream, pass);
            } else {
                block.forward(&mut stream, cache, pass);
            }
            stream.hidden = images.add_after_block(index, stream.hidden);
        }
        if let Some(cache) = cache {
            cache.shared_positions += images.shared_positions();
            cache.tokens_per_row += lengths[0];
        }
        let hidden =
            self.norm.forward(&stream.hidden.index_select(0, &wanted), self.blocks[0].kind);
        (hidden, stream.router_scores)
    }

    pub fn logits(&self, hidden: &Tensor) -> Tensor {
        self.head.logits(hidden, Kind::Float)
    }

    pub fn score(&self, hidden: &Tensor, labels: &[i64]) -> Score {
        cross_entropy(hidden, &self.head, &self.context.indices(labels), self.context)
    }
}
