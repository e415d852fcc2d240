//! Sequence-to-sequence training of an encoder-decoder, with teacher forcing.
//!
//! The loss is that of transformers' `T5ForConditionalGeneration` (Raffel et al., 2020):
//!
//! ```text
//! states = decoder(shift_right(target), encoder(source))   [target tokens, hidden]
//! loss   = Σ -log softmax(lm_head(states))[target]
//! ```

use std::sync::Arc;

use anyhow::Result;
use nibble::data::tokenize::{ChatTokenizer, Tokenized, Truth};
use nibble::metrics::{self, MetricList};
use serde_json::{Value, json};
use tch::Tensor;

use super::{Objective, TextMicroBatch, mean_metrics, text};
use crate::layers::{Pass, cross_entropy};
use crate::models::{Body, Network, Sequences, T5};

pub struct Seq2seq {
    pub tokenizer: Arc<ChatTokenizer>,
    pub max_new_tokens: u32,
}

fn t5(network: &Network) -> &T5 {
    let Body::T5(model) = &network.body else { unreachable!("the family suits the task") };
    model
}

impl Objective for Seq2seq {
    /// Returns the decoder's state before each target token, or an undefined tensor if the rows
    /// have no targets.
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        let model = t5(network);
        let targets = Sequences::of(rows, |at| at == 1);
        if targets.ids.is_empty() {
            return Tensor::new();
        }
        let mut decoder_input_ids = [&[0], &targets.ids[..targets.ids.len() - 1]].concat();
        targets
            .starts()
            .into_iter()
            .for_each(|start| decoder_input_ids[start as usize] = model.config.start_id);
        model.decode(
            &decoder_input_ids,
            &targets.lengths,
            &mut model.encode(&Sequences::of(rows, |at| at == 0), pass),
            pass,
        )
    }

    fn loss(&self, network: &Network, states: &Tensor, micro_batch: &TextMicroBatch) -> Tensor {
        let labels = network.context.indices(&Sequences::of(&micro_batch.rows, |at| at == 1).ids);
        cross_entropy(states, &t5(network).head, &labels, network.context).loss
    }

    /// Decodes greedily.
    fn predictions(&self, network: &Network, _: &Tensor, rows: &[Tokenized]) -> Result<Vec<Value>> {
        let model = t5(network);
        let is_stop = |id: &u32| self.tokenizer.stop_ids().contains(id);
        let mut memory = model.encode(&Sequences::of(rows, |at| at == 0), Pass::Eval);
        let mut newest = vec![model.config.start_id; rows.len()];
        let mut outputs = vec![Vec::new(); rows.len()];
        for _ in 0..self.max_new_tokens {
            let states =
                model.decode(&newest, &vec![1; rows.len()], &mut memory, Pass::Eval.decoding());
            newest = model.head.next_logits(&states).argmax(1, false).try_into()?;
            let unfinished =
                outputs.iter_mut().zip(&newest).filter(|(ids, _)| !ids.last().is_some_and(is_stop));
            unfinished.for_each(|(ids, &id)| ids.push(id as u32));
            if outputs.iter().all(|ids| ids.last().is_some_and(is_stop)) {
                break;
            }
        }
        let prediction = |ids: &Vec<u32>| {
            let reason = if ids.last().is_some_and(is_stop) { "stop" } else { "length" };
            Ok(json!({"output": self.tokenizer.decode(ids)?.trim(), "finish_reason": reason}))
        };
        outputs.iter().map(prediction).collect()
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> MetricList {
        mean_metrics(scored.iter().filter_map(|(row, prediction)| match row.truth() {
            Truth::Text(truth) => Some(metrics::rouge(truth, text(&prediction["output"]))),
            _ => None,
        }))
    }
}
