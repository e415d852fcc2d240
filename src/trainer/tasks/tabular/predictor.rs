//! What a table's model makes of its rows: a loss, predictions and metrics, the same for trees and for a network.

use anyhow::Result;
use nibble::data::tabular::{Column, Row, Schema};
use nibble::metrics::{self, Figures};
use nibble::protocol::Metrics;
use serde_json::{Value, json};
use tch::{Kind, Reduction, Tensor};

use crate::ffi::upload;
use crate::layers::Pass;
use crate::models::{Mlp, Trees};
use crate::tasks::finite;
use crate::tasks::objectives::{likeliest, mean_figures, number, values};

const ROWS_AT_ONCE: usize = 4096;

pub enum Learner {
    Trees(Box<Trees>),
    Mlp(Box<Mlp>),
}

pub struct Predictor {
    pub schema: Schema,
    pub learner: Learner,
}

/// By target, then by row: each one's `output`, with its `value` or its `probabilities`.
pub type Guesses = Vec<Vec<Value>>;

fn figures(target: &Column, truths: impl Iterator<Item = f64>, guesses: &[Value]) -> Figures {
    let pairs = truths.zip(guesses);
    if target.standard.is_some() {
        return metrics::regression(&Vec::from_iter(
            pairs.map(|(truth, guess)| (truth, number(&guess["value"]))),
        ));
    }
    let (pairs, names) = (Vec::from_iter(pairs), &target.spellings);
    let labels = Vec::from_iter(pairs.iter().map(|(truth, guess)| {
        (names[*truth as usize].as_str(), guess["label"].as_str().unwrap_or_default())
    }));
    let shares = pairs
        .iter()
        .map(|(truth, guess)| (*truth == 1.0, number(&guess["probabilities"][&names[1]])));
    let auc = if names.len() == 2 { metrics::auc(&Vec::from_iter(shares)) } else { f64::NAN };
    let accuracy = metrics::mean(labels.iter().map(|(truth, guess)| f64::from(truth == guess)));
    vec![("accuracy", accuracy), ("macro_f1", metrics::macro_f1(&labels)), ("auc", auc)]
}

impl Predictor {
    /// A logit for each class of each target, or its number in spreads. In training, trees first grow a round.
    pub fn outputs(&self, rows: &[Row], pass: Pass) -> Tensor {
        match (&self.learner, pass) {
            (Learner::Trees(trees), Pass::Train { .. }) => trees.grow(),
            (Learner::Trees(trees), _) => trees.outputs(rows),
            (Learner::Mlp(mlp), _) => mlp.outputs(rows, pass),
        }
    }

    fn by_target(&self, outputs: &Tensor) -> impl Iterator<Item = (&Column, Tensor)> {
        let widths = Vec::from_iter(self.schema.targets.iter().map(|target| target.width() as i64));
        self.schema.targets.iter().zip(outputs.split_with_sizes(widths, 1))
    }

    /// Summed over the rows, and a mean over the targets.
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
                None => own.cross_entropy_loss::<Tensor>(
                    &truths.to_kind(Kind::Int64),
                    None,
                    Reduction::Sum,
                    -100,
                    0.0,
                ),
            }
        };
        Tensor::stack(&Vec::from_iter(self.by_target(outputs).enumerate().map(of_target)), 0)
            .mean(None)
    }

    fn guess(&self, rows: &[Row]) -> Result<(Tensor, Guesses)> {
        let outputs = tch::no_grad(|| {
            Tensor::cat(
                &Vec::from_iter(
                    rows.chunks(ROWS_AT_ONCE).map(|rows| self.outputs(rows, Pass::Eval)),
                ),
                0,
            )
        });
        let of_target = |(target, own): (&Column, Tensor)| match target.standard {
            Some(standard) => values(&own.squeeze_dim(1).contiguous(), standard),
            None => likeliest(&target.spellings, &own),
        };
        let guesses = self.by_target(&outputs).map(of_target).collect::<Result<_>>()?;
        Ok((outputs, guesses))
    }

    /// With several targets, each metric is the mean of theirs.
    pub fn evaluate(&self, rows: &[Row]) -> Result<(Metrics, Guesses)> {
        let (outputs, guesses) = self.guess(rows)?;
        let each = self.schema.targets.iter().zip(&guesses).enumerate();
        let means = mean_figures(each.map(|(at, (target, own))| {
            figures(target, rows.iter().map(|row| row.targets[at]), own)
        }));
        Ok((finite(self.loss(&outputs, rows).double_value(&[]), rows.len() as u64, means), guesses))
    }

    /// Each row's `id`, and its `targets` by column. With one target, also what [`Guesses`] has of it.
    pub fn predict(&self, rows: &[Row]) -> Result<Vec<Value>> {
        let guesses = if rows.is_empty() { Vec::new() } else { self.guess(rows)?.1 };
        let prediction = |(at, row): (usize, &Row)| {
            let own = || {
                self.schema
                    .targets
                    .iter()
                    .zip(&guesses)
                    .map(|(target, all)| (target.name.as_str(), &all[at]))
            };
            let mut prediction = row.id.as_deref().map_or(json!({}), |id| json!({"id": id}));
            prediction["targets"] = own()
                .map(|(name, guess)| (name, guess.get("label").unwrap_or(&guess["value"]).clone()))
                .collect();
            prediction["output"] =
                shown(own().map(|(name, guess)| (name, nibble::params::plain(&guess["output"]))))
                    .into();
            if let [only] = &guesses[..] {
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

/// `name = value · …`, or a value that is alone.
pub fn shown<'a>(cells: impl Iterator<Item = (&'a str, String)>) -> String {
    match &Vec::from_iter(cells)[..] {
        [(_, only)] => only.clone(),
        several => Vec::from_iter(several.iter().map(|(name, value)| format!("{name} = {value}")))
            .join(" · "),
    }
}
