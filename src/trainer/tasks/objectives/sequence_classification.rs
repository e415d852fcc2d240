//! Sequence classification and regression: a class or a number for a whole text.
//!
//! The losses are those of transformers' `ForSequenceClassification` models.

use std::collections::BTreeSet;

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::metrics::{self, MetricList, Standardization};
use serde_json::{Value, json};
use tch::{Kind, Tensor};

use super::{Objective, TextMicroBatch, class_cross_entropy, number, text, true_number};
use crate::ffi::upload;
use crate::layers::Pass;
use crate::models::{Network, Sequences};

/// A prediction lists at most this many classes.
pub(super) const TOP_CLASSES: i64 = 5;

/// The loss is `Σ -log softmax(logits)[class]`, for `logits` of `[rows, classes]`.
pub struct Classification;

/// The loss is [`squared_error`], for outputs of `[rows]`.
pub struct Regression;

/// Returns each row's `label` and its highest `probabilities`, from `logits` of `[rows, classes]`.
pub fn class_predictions(labels: &[String], logits: &Tensor) -> Result<Vec<Value>> {
    let (top_probabilities, classes) =
        logits.softmax(1, Kind::Float).topk(TOP_CLASSES.min(labels.len() as i64), 1, true, true);
    let rows = Vec::<Vec<i64>>::try_from(classes)?
        .into_iter()
        .zip(Vec::<Vec<f64>>::try_from(top_probabilities)?);
    let prediction = |(classes, top_probabilities): (Vec<i64>, Vec<f64>)| {
        let names =
            Vec::from_iter(classes.into_iter().map(|class| labels[class as usize].as_str()));
        let probabilities = Value::from_iter(names.iter().copied().zip(top_probabilities));
        json!({"output": names[0], "label": names[0], "probabilities": probabilities})
    };
    Ok(rows.map(prediction).collect())
}

/// Returns the summed squared error of standardized `outputs` of `[rows]`.
///
/// ```text
/// error = Σ (output - (truth - mean) / spread)²
/// ```
///
/// The value is `spread² * error`, in the labels' own units. The gradient is that of `error` alone,
/// whose scale suits any optimizer and precision.
pub fn squared_error(
    outputs: &Tensor,
    truths: impl Iterator<Item = f64>,
    Standardization { mean, spread }: Standardization,
) -> Tensor {
    let truths =
        Tensor::from_slice(&Vec::from_iter(truths.map(|truth| ((truth - mean) / spread) as f32)));
    let error = (outputs - upload(&truths, outputs.device())).square().sum(None);
    error.detach() * spread.powi(2) + (&error - error.detach())
}

/// Returns each row's `value`, which is `output * spread + mean`.
pub fn regression_predictions(
    outputs: &Tensor,
    Standardization { mean, spread }: Standardization,
) -> Result<Vec<Value>> {
    let values = Vec::<f64>::try_from(outputs)?.into_iter().map(|output| output * spread + mean);
    Ok(values.map(|value| json!({"output": metrics::readable(value), "value": value})).collect())
}

pub fn accuracy(scored: &[(&Tokenized, Value)]) -> f64 {
    metrics::mean(
        scored.iter().map(|(row, prediction)| f64::from(prediction["label"] == *row.classes()[0])),
    )
}

impl Objective for Classification {
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        network.sequence_logits(&Sequences::of(rows, |_| true), pass)
    }

    fn loss(&self, network: &Network, logits: &Tensor, micro_batch: &TextMicroBatch) -> Tensor {
        class_cross_entropy(network, logits, micro_batch.rows.iter().flat_map(Tokenized::classes))
    }

    fn predictions(
        &self,
        network: &Network,
        logits: &Tensor,
        _: &[Tokenized],
    ) -> Result<Vec<Value>> {
        class_predictions(&network.labels, logits)
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> MetricList {
        let pairs = Vec::from_iter(
            scored.iter().map(|(row, prediction)| (&*row.classes()[0], text(&prediction["label"]))),
        );
        let listed = scored[0].1["probabilities"]
            .as_object()
            .into_iter()
            .flat_map(|by_class| by_class.keys());
        let classes = BTreeSet::from_iter(listed);
        let auc = classes.last().filter(|_| classes.len() == 2).map(|&positive| {
            let scores = scored.iter().map(|(row, prediction)| {
                (row.classes()[0] == *positive, number(&prediction["probabilities"][positive]))
            });
            ("auc", metrics::auc(&Vec::from_iter(scores)))
        });
        [("accuracy", accuracy(scored)), ("macro_f1", metrics::macro_f1(&pairs))]
            .into_iter()
            .chain(auc)
            .collect()
    }
}

impl Objective for Regression {
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor {
        network.sequence_logits(&Sequences::of(rows, |_| true), pass).squeeze_dim(1)
    }

    fn loss(&self, network: &Network, output: &Tensor, micro_batch: &TextMicroBatch) -> Tensor {
        squared_error(output, micro_batch.rows.iter().map(true_number), network.standard)
    }

    fn predictions(
        &self,
        network: &Network,
        output: &Tensor,
        _: &[Tokenized],
    ) -> Result<Vec<Value>> {
        regression_predictions(output, network.standard)
    }

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> MetricList {
        metrics::regression(&Vec::from_iter(
            scored.iter().map(|(row, prediction)| (true_number(row), number(&prediction["value"]))),
        ))
    }
}
