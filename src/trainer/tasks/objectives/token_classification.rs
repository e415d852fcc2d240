//! Token classification, such as NER: a tag for each word, which is read at its first token.
//!
//! The loss is that of transformers' `BertForTokenClassification`, with a word's other tokens
//! ignored:
//!
//! ```text
//! logits = head(hidden[first token of each word])  [words, tags]
//! loss   = Σ -log softmax(logits)[tag]
//! ```

use anyhow::Result;
use nibble::data::tokenize::{Tokenized, Truth};
use nibble::metrics::{self, Entity, MetricList};
use serde_json::{Value, json};
use tch::Tensor;

use super::{Objective, TextMicroBatch, class_cross_entropy};
use crate::layers::Pass;
use crate::models::{Network, Sequences};

pub struct TokenClassification;

fn words_of(row: &Tokenized) -> (&[String], &[Option<u32>]) {
    let Truth::Tags { words, positions, .. } = row.truth() else {
        unreachable!("its rows are words")
    };
    (words, positions)
}

impl Objective for TokenClassification {
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        let input = Sequences::of(rows, |_| true);
        let places = rows.iter().zip(input.starts()).flat_map(|(row, start)| {
            words_of(row).1.iter().flatten().map(move |&at| start + i64::from(at))
        });
        network.head(&network.states(&input, &Vec::from_iter(places), pass), pass)
    }

    fn loss(&self, network: &Network, logits: &Tensor, micro_batch: &TextMicroBatch) -> Tensor {
        let tagged =
            micro_batch.rows.iter().flat_map(|row| row.classes().iter().zip(words_of(row).1));
        class_cross_entropy(
            network,
            logits,
            tagged.filter(|(_, position)| position.is_some()).map(|(tag, _)| tag),
        )
    }

    /// A word that truncation cut off gets the tag `O`, outside every entity.
    fn predictions(
        &self,
        network: &Network,
        logits: &Tensor,
        rows: &[Tokenized],
    ) -> Result<Vec<Value>> {
        let mut classes = Vec::<i64>::try_from(logits.argmax(1, false))?.into_iter();
        let prediction = |row: &Tokenized| {
            let (words, positions) = words_of(row);
            let tag = |position: &Option<u32>| {
                position
                    .and_then(|_| classes.next())
                    .map_or("O".into(), |class| network.labels[class as usize].clone())
            };
            let tags = Vec::from_iter(positions.iter().map(tag));
            let entity = |Entity { kind, words: span }| {
                json!({
                    "type": kind,
                    "start": span.start,
                    "end": span.end,
                    "text": metrics::joined(&words[span]),
                })
            };
            let entities = Value::from_iter(metrics::entities(&tags).into_iter().map(entity));
            json!({
                "output": metrics::describe(words, &tags),
                "tokens": words,
                "tags": tags,
                "entities": entities,
            })
        };
        Ok(rows.iter().map(prediction).collect())
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> MetricList {
        let tags = |prediction: &Value| {
            serde_json::from_value(prediction["tags"].clone()).expect("they are texts")
        };
        metrics::tagging(&Vec::from_iter(
            scored.iter().map(|(row, prediction)| (row.classes().to_vec(), tags(prediction))),
        ))
    }
}
