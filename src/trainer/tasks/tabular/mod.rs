//! The `Task` that predicts some columns of a table from the others.

mod predictor;

use std::path::Path;

use anyhow::Result;
use nibble::data::tabular::{Column, Row, Schema};
use nibble::io::files::write_json;
use nibble::params::annealing::Annealing;
use nibble::params::{Params, plain};
use nibble::protocol::{
    Metrics, Predictions, Sample, Summary, TextPrediction, confusion, spread_over,
};
use nibble::util::i18n::Message;
use tch::Tensor;

use super::objectives::number;
use super::{Augmentation, MicroBatch, MicroBatchLimits, Task};
use crate::artifact;
use crate::layers::Pass;
use crate::models::Trees;
use crate::runtime::distributed::ProcessGroup;
use crate::runtime::reporter::Reporter;
use predictor::format_cells;
pub use predictor::{Learner, Predictor};

const FEATURES_SHOWN: usize = 12;

pub struct Tabular<'a> {
    pub predictor: Predictor,
    pub params: &'a Params,
    pub annealing: Option<Annealing>,
    /// The rows of the final evaluation.
    pub scored: Vec<Row>,
}

pub struct TableMicroBatch(Vec<Row>);

impl MicroBatch for TableMicroBatch {
    type Row = Row;

    fn collate(
        rows: &[&Row],
        limits: MicroBatchLimits,
        _: Option<Augmentation>,
    ) -> Result<Vec<TableMicroBatch>, Message> {
        Ok(rows
            .chunks(limits.rows)
            .map(|rows| TableMicroBatch(rows.iter().copied().cloned().collect()))
            .collect())
    }

    fn tokens(&self) -> u64 {
        0
    }

    fn targets(&self) -> u64 {
        self.0.len() as u64
    }
}

/// Pairs each feature with its slice of a row's encoded inputs, or of any list that is as wide.
fn by_feature<'a>(
    schema: &'a Schema,
    mut inputs: &'a [f64],
) -> impl Iterator<Item = (&'a Column, &'a [f64])> {
    schema
        .features
        .iter()
        .map(move |column| (column, inputs.split_off(..column.width()).expect("they are as wide")))
}

fn format_row(schema: &Schema, row: &Row) -> String {
    let cell = |column: &Column, own: &[f64]| match column.standard {
        Some(_) => own.first().filter(|number| !number.is_nan()).map(f64::to_string),
        None => own.iter().position(|&flag| flag == 1.0).map(|at| column.categories[at].clone()),
    };
    let features = by_feature(schema, &row.inputs)
        .map(|(column, own)| (column.name.as_str(), cell(column, own).unwrap_or("–".into())));
    format_cells(
        schema
            .id_column
            .as_deref()
            .zip(row.id.as_deref().map(Into::into))
            .into_iter()
            .chain(features.take(FEATURES_SHOWN)),
    )
}

impl Tabular<'_> {
    /// Returns what the job's page shows. The confusion matrix and the plot are of the first
    /// target.
    fn predictions(&self) -> Result<Predictions> {
        let schema = &self.predictor.schema;
        let predicted = self.predictor.evaluate(&self.scored)?.1;
        let mut predictions = Predictions::new(schema.targets[0].spellings.clone());
        let first = || self.scored.iter().map(|row| row.targets[0]).zip(&predicted[0]);
        let class = |label| schema.targets[0].spellings.iter().position(|known| label == known);
        predictions.confusion = confusion(first().filter_map(|(truth, prediction)| {
            Some((truth as usize, class(&prediction["label"])?))
        }));
        predictions.plot(first().map(|(truth, prediction)| [truth, number(&prediction["value"])]));
        let text = |&(at, row): &(usize, &Row)| {
            let truth = |(target, truth): (&Column, &f64)| {
                target.spellings.get(*truth as usize).cloned().unwrap_or(truth.to_string())
            };
            let names = || schema.targets.iter().map(|target| target.name.as_str());
            TextPrediction {
                input: format_row(schema, row),
                expected: format_cells(
                    names().zip(schema.targets.iter().zip(row.targets.iter()).map(truth)),
                ),
                predicted: format_cells(
                    names().zip(predicted.iter().map(|own| plain(&own[at]["output"]))),
                ),
            }
        };
        let numbered = Vec::from_iter(self.scored.iter().enumerate());
        predictions.texts =
            spread_over(&numbered, self.params.evaluation.num_samples as usize).map(text).collect();
        Ok(predictions)
    }

    /// Returns each feature's fraction of the trees' total gain, in descending order.
    fn importance(&self) -> Vec<(String, f64)> {
        let schema = &self.predictor.schema;
        let Learner::Trees(trees) = &self.predictor.learner else {
            return Vec::new();
        };
        let gains = trees.gains(schema.inputs());
        let total = gains.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let mut shares = Vec::from_iter(
            by_feature(schema, &gains)
                .map(|(column, own)| (column.name.clone(), own.iter().sum::<f64>() / total)),
        );
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    }
}

impl Task for Tabular<'_> {
    type MicroBatch = TableMicroBatch;

    fn parameters(&self) -> &[(String, Tensor)] {
        match &self.predictor.learner {
            Learner::Trees(_) => &[],
            Learner::Mlp(mlp) => &mlp.body.parameters,
        }
    }

    fn buffers(&self) -> &[(String, Tensor)] {
        match &self.predictor.learner {
            Learner::Trees(trees) => &trees.rounds,
            Learner::Mlp(mlp) => &mlp.body.statistics,
        }
    }

    fn temperature(&self, step: u64) -> Option<f64> {
        self.annealing?.temperature(step)
    }

    fn model_bytes(&self) -> u64 {
        match &self.predictor.learner {
            Learner::Trees(trees) => trees.to_json().len() as u64,
            Learner::Mlp(mlp) => artifact::packed::bytes(&mlp.body),
        }
    }

    fn float_bytes(&self) -> Option<u64> {
        self.annealing.map(|_| 4 * self.predictor.schema.mlp().float_count())
    }

    fn micro_batch_limits(&self, rows: usize) -> MicroBatchLimits {
        MicroBatchLimits {
            repeats_per_token: 1,
            rows: if self.params.job.grows_trees() { usize::MAX } else { rows },
            tokens: 0,
        }
    }

    fn loss(&self, TableMicroBatch(rows): &TableMicroBatch, pass: Pass) -> Tensor {
        self.predictor.loss(&self.predictor.outputs(rows, pass), rows)
    }

    /// Every rank evaluates all rows, because sharding them would take longer than that.
    fn evaluate(&self, rows: &[&Row], _: &ProcessGroup, reporter: &Reporter) -> Result<Metrics> {
        reporter.check_stop()?;
        Ok(self.predictor.evaluate(&Vec::from_iter(rows.iter().copied().cloned()))?.0)
    }

    fn sample(&self, step: u64, reporter: &Reporter) -> Result<Option<Sample>> {
        if step > 0 {
            let predictions = if self.scored.is_empty() {
                Predictions::new(Vec::new())
            } else {
                self.predictions()?
            };
            reporter
                .folder
                .write_predictions(&Predictions { importance: self.importance(), ..predictions })?;
        }
        Ok(None)
    }

    fn export(&self, folder: &Path, summary: &Summary) -> Result<()> {
        write_json(&folder.join(Schema::FILE), &self.predictor.schema)?;
        match &self.predictor.learner {
            Learner::Trees(trees) => std::fs::write(folder.join(Trees::FILE), trees.to_json())?,
            Learner::Mlp(mlp) => {
                artifact::write_layer_weights(folder, &mlp.body, None, self.params)?
            }
        }
        Ok(artifact::model_card(
            folder,
            self.params,
            summary,
            artifact::Usage::of_nibble(self.params, "RUN"),
        )?)
    }
}
