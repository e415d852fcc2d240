//! Trains and runs gradient-boosted trees with the Forust library.
//!
//! Its boosters are grown here one round at a time, so that a run can report and stop.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use forust_ml::binning::{BinnedData, bin_matrix};
use forust_ml::gradientbooster::{GrowPolicy, ImportanceMethod};
use forust_ml::objective::{ObjectiveType, calc_init_callables, gradient_hessian_callables};
use forust_ml::sampler::SampleMethod;
use forust_ml::splitter::MissingImputerSplitter;
use forust_ml::tree::Tree;
use forust_ml::{GradientBooster, Matrix};
use nibble::data::tabular::{Column, Row, Schema};
use nibble::io::files::unreadable;
use nibble::params::Training;
use tch::{Kind, Tensor};

use crate::runtime::tensor_io::NamedTensors;

const MAX_DEPTH: usize = 16;
/// The base score is clamped to this, since a class that no training row has would start at minus
/// infinity.
const MAX_BASE_SCORE: f64 = 20.0;

pub struct Trees {
    /// A numeric or binary target has one booster, and any other has one for each class.
    boosters: RefCell<Vec<GradientBooster>>,
    targets: Vec<Column>,
    /// The number of boosting rounds that count. It is all that a checkpoint needs, since the same
    /// rows grow the same trees again.
    pub rounds: NamedTensors,
    /// Trees that were read from a result have no training data.
    training_data: Option<TrainingData>,
}

/// The training rows, in the form that boosting needs.
struct TrainingData {
    /// The features in column-major order, `[inputs, rows]`.
    inputs: Vec<f64>,
    binned: BinnedData<f64>,
    weights: Vec<f64>,
    /// The labels are `[boosters, rows]`, and so are the current raw scores.
    labels: Vec<Vec<f64>>,
    scores: RefCell<Vec<Vec<f64>>>,
}

fn boosters_for(target: &Column) -> usize {
    if target.width() == 2 { 1 } else { target.width() }
}

fn round_counter(rounds: usize) -> NamedTensors {
    vec![("rounds".to_owned(), Tensor::from(rounds as f64))]
}

impl Trees {
    pub const FILE: &str = "trees.json";

    /// Bins the training rows, and sets up boosters that have no trees yet.
    pub fn new(schema: &Schema, rows: &[Row], training: &Training) -> Result<Trees> {
        let mut inputs = Vec::with_capacity(rows.len() * schema.inputs());
        let weights = vec![1.0; rows.len()];
        for at in 0..schema.inputs() {
            // Forust cannot bin a column that has no number at all.
            let is_blank = rows.iter().all(|row| row.inputs[at].is_nan());
            inputs.extend(rows.iter().map(|row| if is_blank { 0.0 } else { row.inputs[at] }));
        }
        let mut boosters = Vec::new();
        let mut labels = Vec::new();
        for (at, target) in schema.targets.iter().enumerate() {
            for class in target.width() - boosters_for(target)..target.width() {
                let label = |row: &Row| match target.standard {
                    Some(standard) => (row.targets[at] - standard.mean) / standard.spread,
                    None => f64::from(row.targets[at] == class as f64),
                };
                let own = Vec::from_iter(rows.iter().map(label));
                let objective = if target.standard.is_some() {
                    ObjectiveType::SquaredLoss
                } else {
                    ObjectiveType::LogLoss
                };
                let start = calc_init_callables(&objective)(&own, &weights)
                    .clamp(-MAX_BASE_SCORE, MAX_BASE_SCORE);
                let mut booster = GradientBooster::default()
                    .set_objective_type(objective)
                    .set_base_score(start)
                    .set_learning_rate(training.learning_rate as f32)
                    .set_max_depth(MAX_DEPTH)
                    .set_max_leaves(training.max_leaves as usize)
                    .set_min_leaf_weight(training.min_leaf_weight as f32);
                booster.grow_policy = GrowPolicy::LossGuide;
                boosters.push(booster);
                labels.push(own);
            }
        }
        let binned = bin_matrix(
            &Matrix::new(&inputs, rows.len(), schema.inputs()),
            &weights,
            boosters[0].nbins,
            f64::NAN,
            true,
        )?;
        let scores =
            Vec::from_iter(boosters.iter().map(|booster| vec![booster.base_score; rows.len()]))
                .into();
        let training_data = Some(TrainingData { inputs, binned, weights, labels, scores });
        Ok(Trees {
            boosters: boosters.into(),
            targets: schema.targets.clone(),
            rounds: round_counter(0),
            training_data,
        })
    }

    pub fn read(result: &Path, schema: &Schema) -> Result<Trees> {
        let path = result.join(Trees::FILE);
        let bytes = std::fs::read(&path).map_err(|error| unreadable(&path, error))?;
        let boosters: Vec<GradientBooster> =
            serde_json::from_slice(&bytes).map_err(|error| unreadable(&path, error))?;
        let rounds = round_counter(boosters.first().map_or(0, |booster| booster.trees.len()));
        Ok(Trees {
            boosters: boosters.into(),
            targets: schema.targets.clone(),
            rounds,
            training_data: None,
        })
    }

    /// Grows any rounds that are missing, as after a resume, and returns the number that count.
    fn grow_missing_rounds(&self) -> usize {
        let rounds = self.rounds[0].1.double_value(&[]) as usize;
        let Some(TrainingData { inputs, binned, weights, labels, scores }) = &self.training_data
        else {
            return rounds;
        };
        let rows = weights.len();
        let columns = Vec::from_iter(0..inputs.len() / weights.len());
        for ((booster, labels), scores) in
            self.boosters.borrow_mut().iter_mut().zip(labels).zip(scores.borrow_mut().iter_mut())
        {
            let &mut GradientBooster {
                l1,
                l2,
                max_delta_step,
                gamma,
                min_leaf_weight,
                learning_rate,
                max_leaves,
                ..
            } = booster;
            let splitter = MissingImputerSplitter::new(
                l1,
                l2,
                max_delta_step,
                gamma,
                min_leaf_weight,
                learning_rate,
                true,
                HashMap::new(),
            );
            while booster.trees.len() < rounds {
                let (gradients, hessians) =
                    gradient_hessian_callables(&booster.objective_type)(labels, scores, weights);
                let mut tree = Tree::new();
                let bins = Matrix::new(&binned.binned_data, rows, columns.len());
                let all = bins.index.clone();
                let policy = &booster.grow_policy;
                tree.fit(
                    &bins,
                    all,
                    &columns,
                    &binned.cuts,
                    &gradients,
                    &hessians,
                    &splitter,
                    max_leaves,
                    MAX_DEPTH,
                    true,
                    &SampleMethod::None,
                    policy,
                );
                let changes =
                    tree.predict(&Matrix::new(inputs, rows, columns.len()), true, &f64::NAN);
                scores.iter_mut().zip(changes).for_each(|(score, change)| *score += change);
                booster.trees.push(tree);
            }
        }
        rounds
    }

    /// Grows one more round, and gives the training rows' outputs after it.
    pub fn grow(&self) -> Tensor {
        let mut rounds = self.rounds[0].1.shallow_clone();
        rounds += 1.0;
        self.grow_missing_rounds();
        self.as_outputs(&self.training_data.as_ref().expect("they are in training").scores.borrow())
    }

    pub fn outputs(&self, rows: &[Row]) -> Tensor {
        let rounds = self.grow_missing_rounds();
        let scores = |booster: &GradientBooster| {
            let sum = |row: &Row| {
                let each = booster
                    .trees
                    .iter()
                    .take(rounds)
                    .map(|tree| tree.predict_row_from_row_slice(&row.inputs, &f64::NAN));
                each.fold(booster.base_score, |sum, change| sum + change)
            };
            Vec::from_iter(rows.iter().map(sum))
        };
        self.as_outputs(&Vec::from_iter(self.boosters.borrow().iter().map(scores)))
    }

    /// Converts scores, `[boosters, rows]`, to `[rows, outputs]` as a network gives them, with a
    /// logit for each class.
    fn as_outputs(&self, scores: &[Vec<f64>]) -> Tensor {
        let scores = Tensor::from_slice(&scores.concat())
            .view([scores.len() as i64, -1])
            .tr()
            .to_kind(Kind::Float);
        let each = scores.split_with_sizes(
            Vec::from_iter(self.targets.iter().map(|target| boosters_for(target) as i64)),
            1,
        );
        let logits = |(target, own): (&Column, Tensor)| match target.width() {
            1 => own,
            2 => own.constant_pad_nd([1, 0]),
            _ => own.log_sigmoid(),
        };
        Tensor::cat(&Vec::from_iter(self.targets.iter().zip(each).map(logits)), 1)
    }

    /// Drops the rounds that early stopping went back over. The trees must not grow after this.
    fn prune(&self) -> std::cell::Ref<'_, Vec<GradientBooster>> {
        let rounds = self.grow_missing_rounds();
        for booster in self.boosters.borrow_mut().iter_mut() {
            booster.trees.truncate(rounds);
            booster.iterations = rounds;
        }
        self.boosters.borrow()
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(&*self.prune()).expect("they are numbers")
    }

    /// Returns each input's total gain over all splits, which is its feature importance.
    pub fn gains(&self, inputs: usize) -> Vec<f64> {
        let mut gains = vec![0.0; inputs];
        for booster in self.prune().iter() {
            let own = booster.calculate_feature_importance(ImportanceMethod::TotalGain, false);
            own.into_iter().for_each(|(input, gain)| gains[input] += f64::from(gain));
        }
        gains
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn round_by_round_they_are_the_trees_of_forusts_own_fit() {
        let number = json!({"name": "a", "standard": {"mean": 0, "spread": 1}, "categories": []});
        let target = json!({"name": "y", "categories": ["n", "y"]});
        let schema =
            json!({"format_version": 1, "features": [number, number], "targets": [target]});
        let row = |at: u32| {
            let inputs = [
                f64::from(at * 7 % 31),
                if at.is_multiple_of(5) { f64::NAN } else { f64::from(at % 11) },
            ];
            Row {
                id: None,
                targets: [f64::from(inputs[0] + inputs[1] > 19.0)].into(),
                inputs: inputs.into(),
            }
        };
        let rows = Vec::from_iter((0..200).map(row));
        let training = Training { learning_rate: 0.3, ..Training::default() };
        let trees = Trees::new(&serde_json::from_value(schema).unwrap(), &rows, &training).unwrap();
        (0..6).for_each(|_| drop(trees.grow()));
        let mut theirs =
            serde_json::from_slice::<Vec<GradientBooster>>(&trees.to_json()).unwrap().remove(0);
        let training_data = trees.training_data.as_ref().unwrap();
        let inputs = Matrix::new(&training_data.inputs, 200, 2);
        theirs.fit_unweighted(&inputs, &training_data.labels[0], None).unwrap();
        let expected = Tensor::from_slice(&theirs.predict(&inputs, false)).to_kind(Kind::Float);
        assert!(
            expected.std(true).double_value(&[]) > 1.0
                && trees.outputs(&rows).select(1, 1).allclose(&expected, 1e-6, 1e-6, false)
        );
    }
}
