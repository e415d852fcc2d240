//! The part of a context that answers a question, or none.

use std::ops::Range;

use anyhow::Result;
use nibble::data::tokenize::{Answers, Tokenized, Truth};
use nibble::metrics::{self, Figures};
use serde_json::{Value, json};
use tch::{Reduction, Tensor};

use super::{Objective, Rows, mean_figures, text};
use crate::layers::{Padding, Pass};
use crate::models::{Network, Sequences};

const LONGEST_ANSWER: usize = 64;

pub struct Spans;

fn answers_of(row: &Tokenized) -> &Answers {
    let Truth::Answers(answers) = row.truth() else { unreachable!("its rows are questions") };
    answers
}

/// The bytes of the best span, unless every window likes its own first token better. `logits` gives each window's.
fn best_span(
    row: &Tokenized,
    logits: &mut impl Iterator<Item = Vec<Vec<f32>>>,
) -> Option<Range<usize>> {
    let (mut best, mut for_none, mut bytes) =
        ((f32::MIN, 0..0), f32::MAX, &answers_of(row).bytes[..]);
    for ((window, context), both) in row.sequences().into_iter().zip(&row.targets).zip(logits) {
        let [starts, ends] = [0, 1]
            .map(|side| &both[side][(context.start - window.start) as usize..][..context.len()]);
        for_none = for_none.min(both[0][0] + both[1][0]);
        for (first, last) in (0..starts.len()).flat_map(|first| {
            (first..ends.len().min(first + LONGEST_ANSWER)).map(move |last| (first, last))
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
    (best.0 >= for_none).then_some(best.1)
}

impl Objective for Spans {
    /// `[windows, 2, longest]`: the logits of the answer's start and of its end.
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        let input = Sequences::of(rows, |_| true);
        let (all, padding) = (
            Vec::from_iter(0..input.ids.len() as i64),
            Padding::new(&input.lengths, network.context),
        );
        padding.line_up(&network.head(&network.states(&input, &all, pass), pass)).transpose(1, 2)
            + padding.mask.squeeze_dim(1)
    }

    fn loss(&self, network: &Network, logits: &Tensor, batch: &Rows) -> Tensor {
        let places = batch
            .rows
            .iter()
            .flat_map(|row| answers_of(row).spans.as_flattened())
            .map(|&at| i64::from(at));
        let places = network.context.indices(&Vec::from_iter(places));
        logits.flatten(0, 1).cross_entropy_loss::<Tensor>(&places, None, Reduction::Sum, -100, 0.0)
            / 2.0
    }

    fn predictions(&self, _: &Network, logits: &Tensor, rows: &[Tokenized]) -> Result<Vec<Value>> {
        let mut windows = Vec::<Vec<Vec<f32>>>::try_from(logits.contiguous())?.into_iter();
        let prediction = |row: &Tokenized| {
            let (context, span) = (&answers_of(row).context, best_span(row, &mut windows));
            let answer =
                span.clone().and_then(|span| context.get(span)).unwrap_or_default().trim_start();
            let start = span
                .and_then(|span| context.get(..span.end - answer.len()))
                .map(|before| before.chars().count());
            json!({"output": answer.trim_end(), "answer_start": start})
        };
        Ok(rows.iter().map(prediction).collect())
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> Figures {
        mean_figures(scored.iter().map(|(row, prediction)| {
            metrics::squad(&answers_of(row).texts, text(&prediction["output"]))
        }))
    }
}
