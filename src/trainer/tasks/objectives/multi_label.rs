//! Multi-label classification: any number of labels for a whole text.
//!
//! The loss is that of transformers' `multi_label_classification`, for `logits` of `[rows, labels]`
//! and multi-hot targets `y`:
//!
//! ```text
//! loss = Σ_rows mean_labels -(y log σ(logit) + (1 - y) log σ(-logit))
//! ```

use anyhow::Result;
use nibble::data::tokenize::{Tokenized, Truth};
use nibble::metrics::{self, MetricList};
use serde_json::{Value, json};
use tch::{Kind, Reduction, Tensor};

use super::sequence_classification::TOP_CLASSES;
use super::{Objective, TextMicroBatch, text};
use crate::ffi::upload;
use crate::layers::Pass;
use crate::models::{Network, Sequences};

/// A label is predicted if its probability is above this.
const THRESHOLD: f64 = 0.5;

pub struct MultiLabel;

/// Writes a set of labels for a person to read.
pub fn describe_labels(labels: &[String]) -> String {
    if labels.is_empty() { "∅".to_owned() } else { labels.join(", ") }
}

/// Returns the true and the predicted labels of each multi-label row.
pub fn label_pairs<'r>(scored: &[(&'r Tokenized, Value)]) -> Vec<(&'r [String], Vec<String>)> {
    let pair = |(row, prediction): &(&'r Tokenized, Value)| {
        let Truth::Labels(truth) = row.truth() else { return None };
        let predicted = prediction["labels"].as_array()?.iter().map(|label| text(label).to_owned());
        Some((&truth[..], predicted.collect()))
    };
    scored.iter().filter_map(pair).collect()
}

impl Objective for MultiLabel {
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        network.sequence_logits(&Sequences::of(rows, |_| true), pass)
    }

    fn loss(&self, network: &Network, logits: &Tensor, micro_batch: &TextMicroBatch) -> Tensor {
        let multi_hot = micro_batch.rows.iter().flat_map(|row| {
            network.labels.iter().map(|label| f32::from(row.classes().contains(label)))
        });
        let targets = upload(&Tensor::from_slice(&Vec::from_iter(multi_hot)), logits.device());
        let sum = logits.to_kind(Kind::Float).binary_cross_entropy_with_logits::<Tensor>(
            &targets.view_as(logits),
            None,
            None,
            Reduction::Sum,
        );
        sum / network.labels.len() as f64
    }

    /// Returns each row's `labels`, and the `probabilities` of those and of the next likeliest.
    fn predictions(
        &self,
        network: &Network,
        logits: &Tensor,
        _: &[Tokenized],
    ) -> Result<Vec<Value>> {
        let prediction = |probabilities: Vec<f64>| {
            let mut ranked = Vec::from_iter(network.labels.iter().cloned().zip(probabilities));
            ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
            let count =
                ranked.iter().take_while(|(_, probability)| *probability > THRESHOLD).count();
            let mut labels = Vec::from_iter(ranked[..count].iter().map(|(label, _)| label.clone()));
            labels.sort_unstable();
            ranked.truncate(count.max(TOP_CLASSES as usize));
            let probabilities = Value::from_iter(ranked);
            json!({"output": describe_labels(&labels), "labels": labels, "probabilities": probabilities})
        };
        let probabilities = Vec::<Vec<f64>>::try_from(logits.to_kind(Kind::Float).sigmoid())?;
        Ok(probabilities.into_iter().map(prediction).collect())
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> MetricList {
        metrics::multi_label(&label_pairs(scored))
    }
}
