//! The `Task` of all tasks whose rows are images alone: a model and an objective.

mod detection;
mod gallery;
mod micro_batch;
mod objective;

use std::path::Path;

use anyhow::Result;
use nibble::data::image::Picture;
use nibble::metrics::Standardization;
use nibble::params::annealing::Annealing;
use nibble::params::{Params, Tuner};
use nibble::protocol::{Metrics, Phase, Sample, Summary};
use serde_json::{Value, json};
use tch::Tensor;

use super::{MicroBatch, MicroBatchLimits, Task};
use crate::artifact;
use crate::layers::Pass;
use crate::models::ImageModel;
use crate::runtime::distributed::ProcessGroup;
use crate::runtime::reporter::Reporter;
pub use micro_batch::ImageMicroBatch;
pub use objective::{Objective, evaluate, for_model};

/// Calibration reads this many images at most. More would not steady BatchNorm's statistics
/// further.
const BN_CALIBRATION_IMAGES: usize = 2000;

pub struct ImageTask<'a> {
    pub model: ImageModel,
    pub objective: Box<dyn Objective>,
    /// The standardization of a regression's targets, which the export folds into the head.
    pub standard: Standardization,
    pub params: &'a Params,
    pub annealing: Option<Annealing>,
    pub train: &'a [Picture],
    /// The rows of the final evaluation.
    pub scored: Vec<&'a Picture>,
}

impl ImageTask<'_> {
    fn predict<'p>(
        &self,
        pictures: &[&'p Picture],
        process_group: &ProcessGroup,
        reporter: &Reporter,
    ) -> Result<(Metrics, Vec<(&'p Picture, Value)>)> {
        let on_progress = &|done, total| reporter.progress(Phase::Evaluate, done, total);
        evaluate(
            &*self.objective,
            &self.model,
            pictures,
            self.micro_batch_limits(self.params.valid_batch_size()),
            process_group,
            on_progress,
        )
    }
}

impl Task for ImageTask<'_> {
    type MicroBatch = ImageMicroBatch;

    fn parameters(&self) -> &[(String, Tensor)] {
        &self.model.body.parameters
    }

    fn buffers(&self) -> &[(String, Tensor)] {
        let body = &self.model.body;
        if body.modules.keeps_statistics { &[] } else { &body.statistics }
    }

    /// Recomputes BatchNorm's statistics as a plain average over training images, with SLB's hard
    /// weights.
    fn calibrate(&self, reporter: &Reporter) -> Result<()> {
        if self.annealing.is_none()
            || !self.params.slb.enable_bn_calibration
            || self.model.body.modules.batch_norms.is_empty()
        {
            return Ok(());
        }
        let pictures = Vec::from_iter(self.train.iter().take(BN_CALIBRATION_IMAGES));
        let mut seen = 0;
        // Calibration uses training's micro-batch size and not the evaluation's, because the size
        // shapes the statistics.
        let limits = self.micro_batch_limits(self.params.batch_size());
        for chunk in pictures.chunks(limits.rows) {
            reporter.progress(Phase::Evaluate, seen as u64, pictures.len() as u64)?;
            seen += chunk.len();
            let pass = Pass::Calibrate { share: chunk.len() as f64 / seen as f64 };
            for micro_batch in ImageMicroBatch::collate(chunk, limits, None)? {
                drop(tch::no_grad(|| {
                    self.model.outputs(&micro_batch.pixels, micro_batch.fitted, pass)
                }));
            }
        }
        Ok(())
    }

    fn temperature(&self, step: u64) -> Option<f64> {
        self.annealing?.temperature(step)
    }

    fn model_bytes(&self) -> u64 {
        if self.annealing.is_some() {
            artifact::packed::bytes(&self.model.body)
        } else {
            self.model.body.bytes
        }
    }

    fn float_bytes(&self) -> Option<u64> {
        (self.params.quantization.quant_bits > 0).then(|| 4 * self.model.body.network.float_count())
    }

    fn micro_batch_limits(&self, rows: usize) -> MicroBatchLimits {
        MicroBatchLimits {
            rows: self.model.images_per_micro_batch(rows),
            tokens: 0,
            repeats_per_token: 1,
        }
    }

    fn loss(&self, micro_batch: &ImageMicroBatch, pass: Pass) -> Tensor {
        self.objective
            .loss(&self.model.outputs(&micro_batch.pixels, micro_batch.fitted, pass), micro_batch)
    }

    fn evaluate(
        &self,
        pictures: &[&Picture],
        process_group: &ProcessGroup,
        reporter: &Reporter,
    ) -> Result<Metrics> {
        Ok(self.predict(pictures, process_group, reporter)?.0)
    }

    /// These samples hold images, so they go into files of their own and not into an event.
    fn sample(&self, step: u64, reporter: &Reporter) -> Result<Option<Sample>> {
        if step > 0 && !self.scored.is_empty() {
            let scored = self.predict(&self.scored, &ProcessGroup::single_process(), reporter)?.1;
            let labels = self.model.classifier.labels();
            gallery::write(
                &reporter.folder,
                &scored,
                &labels,
                self.params.evaluation.num_samples as usize,
            )?;
        }
        Ok(None)
    }

    fn export(&self, folder: &Path, summary: &Summary) -> Result<()> {
        let ImageModel { classifier, body, .. } = &self.model;
        let params = self.params;
        body.head().rescale(self.standard.spread, self.standard.mean);
        match params.tuning.tuner {
            Tuner::Lora => artifact::write_adapter(
                folder,
                &body.parameters,
                params,
                json!({"modules_to_save": classifier.head_names()}),
            )?,
            Tuner::Full => artifact::write_layer_weights(folder, body, Some(classifier), params)?,
        }
        artifact::write_image_config(folder, classifier)?;
        Ok(artifact::model_card(
            folder,
            params,
            summary,
            artifact::Usage::of_classifier(params, classifier),
        )?)
    }
}
