//! What each image task makes of a model's outputs: its loss, its predictions and its metrics.

use anyhow::Result;
use nibble::data::image::{Picture, Truth};
use nibble::metrics::{self, Figures, Standardization};
use nibble::params::Task;
use nibble::protocol::Metrics;
use serde_json::Value;
use tch::{Reduction, Tensor};

use super::Images;
use super::detection::Detection;
use crate::ffi::upload;
use crate::layers::Pass;
use crate::models::ImageModel;
use crate::runtime::distributed::{ExactF64, ProcessGroup};
use crate::tasks::objectives::{OnRows, likeliest, number, squared_error, values};
use crate::tasks::{Batch, MicroBatchLimits, finite};

pub trait Objective {
    /// Summed over the images.
    fn loss(&self, outputs: &Tensor, batch: &Images) -> Tensor;

    /// An object for each image, whose `output` is for a person to read.
    fn predictions(&self, outputs: &Tensor, batch: &Images) -> Result<Vec<Value>>;

    fn metrics(&self, scored: &[(&Picture, Value)]) -> Figures;
}

/// A regression's head gives numbers in the terms of `standard`.
pub fn for_model(model: &ImageModel, standard: Standardization) -> Box<dyn Objective> {
    let classifier = &model.classifier;
    match classifier.task() {
        Task::ObjectDetection => Box::new(Detection::new(classifier, model.body.context)),
        Task::ImageRegression => Box::new(Numbers(standard)),
        _ => Box::new(Classes(classifier.labels())),
    }
}

/// The metrics, and each picture with its prediction.
pub fn evaluate<'p>(
    objective: &dyn Objective,
    model: &ImageModel,
    pictures: &[&'p Picture],
    limits: MicroBatchLimits,
    process_group: &ProcessGroup,
    on_progress: OnRows,
) -> Result<(Metrics, Vec<(&'p Picture, Value)>)> {
    let _no_grad = tch::no_grad_guard();
    let chunks = process_group.map_sharded(pictures, limits.rows, |done, chunk| {
        let (mut loss, mut predictions) = (0.0, Vec::new());
        for batch in Images::collate(chunk, limits, None)? {
            on_progress((done + predictions.len()) as u64, pictures.len() as u64)?;
            let outputs = model.outputs(&batch.pixels, batch.fitted, Pass::Eval);
            loss += objective.loss(&outputs, &batch).double_value(&[]);
            predictions.extend(objective.predictions(&outputs, &batch)?);
        }
        Ok((ExactF64::new(loss), predictions))
    })?;
    let loss = chunks.iter().map(|(loss, _)| loss.get()).sum();
    let scored =
        Vec::from_iter(pictures.iter().copied().zip(chunks.into_iter().flat_map(|(_, own)| own)));
    Ok((finite(loss, scored.len() as u64, objective.metrics(&scored)), scored))
}

struct Classes(Vec<String>);

impl Objective for Classes {
    fn loss(&self, logits: &Tensor, batch: &Images) -> Tensor {
        let classes = Tensor::from_slice(&Vec::from_iter(
            batch.truths.iter().map(|truth| truth.class() as i64),
        ));
        logits.cross_entropy_loss::<Tensor>(
            &upload(&classes, logits.device()),
            None,
            Reduction::Sum,
            -100,
            0.0,
        )
    }

    fn predictions(&self, logits: &Tensor, _: &Images) -> Result<Vec<Value>> {
        likeliest(&self.0, logits)
    }

    fn metrics(&self, scored: &[(&Picture, Value)]) -> Figures {
        let is_right = |(picture, guess): &(&Picture, Value)| {
            f64::from(guess["label"] == self.0[picture.truth.class()])
        };
        vec![("accuracy", metrics::mean(scored.iter().map(is_right)))]
    }
}

struct Numbers(Standardization);

impl Objective for Numbers {
    fn loss(&self, outputs: &Tensor, batch: &Images) -> Tensor {
        squared_error(&outputs.squeeze_dim(1), batch.truths.iter().map(Truth::number), self.0)
    }

    fn predictions(&self, outputs: &Tensor, _: &Images) -> Result<Vec<Value>> {
        values(&outputs.squeeze_dim(1), self.0)
    }

    fn metrics(&self, scored: &[(&Picture, Value)]) -> Figures {
        metrics::regression(&Vec::from_iter(
            scored.iter().map(|(picture, guess)| (picture.truth.number(), number(&guess["value"]))),
        ))
    }
}
