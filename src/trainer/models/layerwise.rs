//! Runs a decoder with only one block in memory at a time, for calibration and for scoring a model
//! that is larger than the memory.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::model::architecture::{Architecture, DecoderSpec};
use nibble::model::{BaseModel, TextConfig};
use tch::Tensor;

use super::decoder::blocks;
use super::decoder::embedder::Embedder;
use super::loader::{Loader, Loading};
use super::positions::Positions;
use super::{LoadPlan, from_spec, open};
use crate::layers::{Block, Head, Norm, Pass, Stream, cross_entropy};
use crate::runtime::context::Context;
use crate::runtime::weight_files::OnProgress;

/// Sequences are packed into micro-batches of at most this many tokens, or of one sequence.
const TOKENS_PER_MICRO_BATCH: usize = 1024;

pub struct LayerwiseDecoder<'a> {
    pub config: &'a TextConfig,
    pub spec: &'a DecoderSpec,
    loading: Loading<'a>,
}

impl<'a> LayerwiseDecoder<'a> {
    pub fn open(
        base: &'a BaseModel,
        weight_files: &[PathBuf],
        plan: LoadPlan<'a>,
        context: Context,
    ) -> Result<LayerwiseDecoder<'a>> {
        let Architecture::Decoder(spec) = &base.config.architecture else {
            unreachable!("only a decoder suits a task that writes text")
        };
        let loading = open(base, weight_files, plan, context, &|_, _| Ok(()))?;
        Ok(LayerwiseDecoder { config: &base.config, spec, loading })
    }

    pub fn context(&self) -> Context {
        self.loading.context
    }

    fn body(&self) -> Loader<'_> {
        from_spec::body(&Loader::root(&self.loading), self.config)
    }

    pub fn embedder(&self) -> Result<Embedder> {
        Embedder::load(&self.body(), self.spec)
    }

    pub fn block(&self, index: usize) -> Result<Rc<Block>> {
        let block = blocks::load(&self.body(), &self.spec.stack, index);
        // The loader would otherwise keep every block's adapter.
        self.loading.parameters.take();
        block
    }

    /// Returns the first block's inputs, in micro-batches.
    pub fn embed(&self, embedder: &Embedder, sequences: &[&[u32]]) -> Result<Vec<Stream>> {
        let context = self.context();
        let positions = Positions::load(&self.body(), self.spec)?;
        let mut states = Vec::new();
        let mut rest = sequences;
        while !rest.is_empty() {
            let mut tokens = 0;
            let fitting = rest.iter().take_while(|ids| {
                tokens += ids.len();
                tokens <= TOKENS_PER_MICRO_BATCH
            });
            let micro_batch;
            (micro_batch, rest) = rest.split_at(fitting.count().max(1));
            let ids = Vec::from_iter(micro_batch.concat().into_iter().map(i64::from));
            let lengths = Vec::from_iter(micro_batch.iter().map(|ids| ids.len() as i64));
            let tokens = embedder.embed(&context.indices(&ids));
            let (tokens, rows) =
                positions.apply(tokens, [&lengths, &vec![0; lengths.len()]], None, context);
            states.push(embedder.stream(tokens, rows));
        }
        Ok(states)
    }

    pub fn final_norm(&self) -> Result<Norm> {
        from_spec::norm(&self.body(), &self.spec.final_norm)
    }

    pub fn head(&self) -> Result<Head> {
        let embedding = from_spec::embedding(&self.body(), &self.spec.embedding)?;
        let head = Loader::root(&self.loading).at("lm_head");
        head.head(&embedding, self.config.tied_head, self.spec.logit_cap)
    }

    /// Returns what the head reads of each sequence, `[tokens, hidden]`. `on_progress` counts blocks.
    pub fn final_states(
        &self,
        sequences: &[&[u32]],
        on_progress: OnProgress,
    ) -> Result<Vec<Tensor>> {
        let _no_grad = tch::no_grad_guard();
        let mut states = self.embed(&self.embedder()?, sequences)?;
        let blocks = self.spec.stack.num_layers();
        for index in 0..blocks {
            let block = self.block(index)?;
            for stream in &mut states {
                on_progress(index as u64, blocks as u64)?;
                block.forward(stream, &mut [], Pass::Eval);
                stream.add_deferred();
            }
        }
        let norm = self.final_norm()?;
        let kind = Loader::root(&self.loading).precision().dense.storage_kind();
        let of_each_sequence = states.into_iter().flat_map(|Stream { hidden, rows, .. }| {
            norm.forward(&hidden, kind).split_with_sizes(&rows.sequences.lengths, 0)
        });
        Ok(of_each_sequence.collect())
    }

    /// Returns the mean next-token loss on the rows' targets. `on_progress` counts blocks.
    pub fn loss(&self, rows: &[&Tokenized], on_progress: OnProgress) -> Result<f64> {
        let _no_grad = tch::no_grad_guard();
        let context = self.context();
        let sequences = Vec::from_iter(rows.iter().map(|row| &row.ids[..]));
        let states = self.final_states(&sequences, on_progress)?;
        let head = self.head()?;
        let (mut loss, mut count) = (0.0, 0);
        for (row, hidden) in rows.iter().zip(states) {
            let targets = row.targets.iter().cloned().flatten();
            let (positions, labels): (Vec<i64>, Vec<i64>) =
                targets.map(|at| (i64::from(at) - 1, i64::from(row.ids[at as usize]))).unzip();
            let hidden = hidden.index_select(0, &context.indices(&positions));
            let score = cross_entropy(&hidden, &head, &context.indices(&labels), context);
            loss += score.loss.double_value(&[]);
            count += labels.len();
        }
        Ok(loss / count as f64)
    }
}
