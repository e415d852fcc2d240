//! The loss, predictions and metrics of a tabular model, which are the same for trees and an MLP.

use anyhow::Result;
use nibble::data::tabular::{Column, Row, Schema};
use nibble::metrics::{self, MetricList};
use nibble::protocol::Metrics;
use serde_json::{Value, json};
use tch::{Kind, Tensor};

use crate::ffi::upload;
use crate::layers::Pass;
use crate::models::{Mlp, Trees};
use crate::tasks::finite_metrics;
use crate::tasks::objectives::{
    class_predictions, cross_entropy_sum, mean_metrics, number, regression_predictions,
};

const EVAL_MICRO_BATCH_ROWS: usize = 4096;

pub enum Learner {
    Trees(Box<Trees>),
    Mlp(Box<Mlp>),
}

pub struct Predictor {
    pub schema: Schema,
    pub learner: Learner,
}

/// Predictions by target and then by row. Each has an `output`, and a `value` or `probabilities`.
pub type TargetPredictions = Vec<Vec<Value>>;

fn target_metrics(
    target: &Column,
    truths: impl Iterator<Item = f64>,
    predicted: &[Value],
) -> MetricList {
    let pairs = truths.zip(predicted);
    if target.standard.is_some() {
        return metrics::regression(&Vec::from_iter(
            pairs.map(|(truth, prediction)| (truth, number(&prediction["value"]))),
        ));
    }
    let pairs = Vec::from_iter(pairs);
    let names = &target.spellings;
    let labels = Vec::from_iter(pairs.iter().map(|(truth, prediction)| {
        (names[*truth as usize].as_str(), prediction["label"].as_str().unwrap_or_default())
    }));
    let shares = pairs.iter().map(|(truth, prediction)| {
        (*truth == 1.0, number(&prediction["probabilities"][&names[1]]))
    });
    let auc = if names.len() == 2 { metrics::auc(&Vec::from_iter(shares)) } else { f64::NAN };
    let accuracy =
        metrics::mean(labels.iter().map(|(truth, prediction)| f64::from(truth == prediction)));
    vec![("accuracy", accuracy), ("macro_f1", metrics::macro_f1(&labels)), ("auc", auc)]
}

impl Predictor {
    /// Returns `[rows, outputs]`, with a logit for each class of a categorical target and a
    /// standardized value for a numeric one. In training, trees first grow a boosting round.
    pub fn outputs(&self, rows: &[Row], pass: Pass) -> Tensor {
        match &self.learner {
            Learner::Trees(trees) if matches!(pass, Pass::Train { .. }) => trees.grow(),
            Learner::Trees(trees) => trees.outputs(rows),
            Learner::Mlp(mlp) => mlp.outputs(rows, pass),
        }
    }

    fn by_target(&self, outputs: &Tensor) -> impl Iterator<Item = (&Column, Tensor)> {
        let widths = Vec::from_iter(self.schema.targets.iter().map(|target| target.width() as i64));
        self.schema.targets.iter().zip(outputs.split_with_sizes(widths, 1))
    }

    /// Returns the mean over the target columns of each one's loss, summed over the rows.
    ///
    /// ```text
    /// numeric:      Σ (output - (truth - mean) / spread)²     output [rows]
    /// categorical:  Σ -log softmax(logits)[class]             logits [rows, classes]
    /// ```
    pub fn loss(&self, outputs: &Tensor, rows: &[Row]) -> Tensor {
        let of_target = |(at, (target, own)): (usize, (&Column, Tensor))| {
            let truths =
                Tensor::from_slice(&Vec::from_iter(rows.iter().map(|row| row.targets[at])));
            let truths = upload(&truths, own.device());
            match target.standard {
                Some(standard) => (own.squeeze_dim(1)
                    - ((truths - standard.mean) / standard.spread).to_kind(Kind::Float))
                .square()
                .sum(None),
                None => cross_entropy_sum(&own, &truths.to_kind(Kind::Int64)),
            }
        };
        Tensor::stack(&Vec::from_iter(self.by_target(outputs).enumerate().map(of_target)), 0)
            .mean(None)
    }

    fn predict_by_target(&self, rows: &[Row]) -> Result<(Tensor, TargetPredictions)> {
        let outputs = tch::no_grad(|| {
            Tensor::cat(
                &Vec::from_iter(
                    rows.chunks(EVAL_MICRO_BATCH_ROWS).map(|rows| self.outputs(rows, Pass::Eval)),
                ),
                0,
            )
        });
        let of_target = |(target, own): (&Column, Tensor)| match target.standard {
            Some(standard) => regression_predictions(&own.squeeze_dim(1).contiguous(), standard),
            None => class_predictions(&target.spellings, &own),
        };
        let predicted = self.by_target(&outputs).map(of_target).collect::<Result<_>>()?;
        Ok((outputs, predicted))
    }

    /// Returns the metrics and the predictions. With several targets, each metric is the mean of
    /// theirs.
    pub fn evaluate(&self, rows: &[Row]) -> Result<(Metrics, TargetPredictions)> {
        let (outputs, predicted) = self.predict_by_target(rows)?;
        let each = self.schema.targets.iter().zip(&predicted).enumerate();
        let means = mean_metrics(each.map(|(at, (target, own))| {
            target_metrics(target, rows.iter().map(|row| row.targets[at]), own)
        }));
        Ok((
            finite_metrics(self.loss(&outputs, rows).double_value(&[]), rows.len() as u64, means),
            predicted,
        ))
    }

    /// Returns each row's `id`, and its `targets` by column. With one target, it adds that target's
    /// fields from [`TargetPredictions`].
    pub fn predict(&self, rows: &[Row]) -> Result<Vec<Value>> {
        let predicted = if rows.is_empty() { Vec::new() } else { self.predict_by_target(rows)?.1 };
        let prediction = |(at, row): (usize, &Row)| {
            let own = || {
                self.schema
                    .targets
                    .iter()
                    .zip(&predicted)
                    .map(|(target, all)| (target.name.as_str(), &all[at]))
            };
            let mut prediction = row.id.as_deref().map_or(json!({}), |id| json!({"id": id}));
            prediction["targets"] = own()
                .map(|(name, prediction)| {
                    (name, prediction.get("label").unwrap_or(&prediction["value"]).clone())
                })
                .collect();
            prediction["output"] =
                format_cells(own().map(|(name, prediction)| {
                    (name, nibble::params::plain(&prediction["output"]))
                }))
                .into();
            if let [only] = &predicted[..] {
                only[at]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .for_each(|(key, value)| prediction[key] = value.clone());
            }
            prediction
        };
        Ok(rows.iter().enumerate().map(prediction).collect())
    }
}

/// Formats cells as `name = value · …`, or a single cell as its value.
pub fn format_cells<'a>(cells: impl Iterator<Item = (&'a str, String)>) -> String {
    match &Vec::from_iter(cells)[..] {
        [(_, only)] => only.clone(),
        several => Vec::from_iter(several.iter().map(|(name, value)| format!("{name} = {value}")))
            .join(" · "),
    }
}
