//! Extractive question answering: the span of a context that answers a question, or none.
//!
//! A long context is read in windows. The loss is that of transformers' `BertForQuestionAnswering`
//! (Devlin et al., 2019), summed over the windows:
//!
//! ```text
//! logits                                           [windows, 2, longest]
//! loss = Σ (CE(logits[:, 0], start) + CE(logits[:, 1], end)) / 2
//! ```

use std::ops::Range;

use anyhow::Result;
use nibble::data::tokenize::{Answers, Tokenized, Truth};
use nibble::metrics::{self, MetricList};
use serde_json::{Value, json};
use tch::Tensor;

use super::{Objective, TextMicroBatch, cross_entropy_sum, mean_metrics, text};
use crate::layers::{Padding, Pass};
use crate::models::{Network, Sequences};

const MAX_ANSWER_TOKENS: usize = 64;

pub struct QuestionAnswering;

fn answers_of(row: &Tokenized) -> &Answers {
    let Truth::Answers(answers) = row.truth() else { unreachable!("its rows are questions") };
    answers
}

/// Returns the byte range of the span with the highest sum of start and end logits. Returns `None`
/// if every window scores its first token, the null answer, higher still. `logits` yields
/// `[2, longest]` for each window.
fn best_span(
    row: &Tokenized,
    logits: &mut impl Iterator<Item = Vec<Vec<f32>>>,
) -> Option<Range<usize>> {
    let mut best = (f32::MIN, 0..0);
    let mut null_score = f32::MAX;
    let mut bytes = &answers_of(row).bytes[..];
    for ((window, context), window_logits) in
        row.sequences().into_iter().zip(&row.targets).zip(logits)
    {
        let [starts, ends] = [0, 1].map(|side| {
            &window_logits[side][(context.start - window.start) as usize..][..context.len()]
        });
        null_score = null_score.min(window_logits[0][0] + window_logits[1][0]);
        for (first, last) in (0..starts.len()).flat_map(|first| {
            (first..ends.len().min(first + MAX_ANSWER_TOKENS)).map(move |last| (first, last))
        }) {
            if starts[first] + ends[last] > best.0 {
                best = (
                    starts[first] + ends[last],
                    bytes[first].start as usize..bytes[last].end as usize,
                );
            }
        }
        bytes = &bytes[context.len()..];
    }
    (best.0 >= null_score).then_some(best.1)
}

impl Objective for QuestionAnswering {
    /// Returns the start and end logits as `[windows, 2, longest]`, with the padding masked.
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        let input = Sequences::of(rows, |_| true);
        let all = Vec::from_iter(0..input.ids.len() as i64);
        let padding = Padding::new(&input.lengths, network.context);
        padding.pad(&network.head(&network.states(&input, &all, pass), pass)).transpose(1, 2)
            + padding.mask.squeeze_dim(1)
    }

    fn loss(&self, network: &Network, logits: &Tensor, micro_batch: &TextMicroBatch) -> Tensor {
        let positions = micro_batch
            .rows
            .iter()
            .flat_map(|row| answers_of(row).spans.as_flattened())
            .map(|&at| i64::from(at));
        let positions = network.context.indices(&Vec::from_iter(positions));
        cross_entropy_sum(&logits.flatten(0, 1), &positions) / 2.0
    }

    fn predictions(&self, _: &Network, logits: &Tensor, rows: &[Tokenized]) -> Result<Vec<Value>> {
        let mut windows = Vec::<Vec<Vec<f32>>>::try_from(logits.contiguous())?.into_iter();
        let prediction = |row: &Tokenized| {
            let context = &answers_of(row).context;
            let span = best_span(row, &mut windows);
            let answer =
                span.clone().and_then(|span| context.get(span)).unwrap_or_default().trim_start();
            let start = span
                .and_then(|span| context.get(..span.end - answer.len()))
                .map(|before| before.chars().count());
            json!({"output": answer.trim_end(), "answer_start": start})
        };
        Ok(rows.iter().map(prediction).collect())
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> MetricList {
        mean_metrics(scored.iter().map(|(row, prediction)| {
            metrics::squad(&answers_of(row).texts, text(&prediction["output"]))
        }))
    }
}
