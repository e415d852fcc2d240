//! The tasks whose rows are images alone: a model and an objective.

mod batch;
mod detection;
mod gallery;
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

use super::{Batch, MicroBatchLimits, Task};
use crate::artifact;
use crate::layers::Pass;
use crate::models::ImageModel;
use crate::runtime::distributed::ProcessGroup;
use crate::runtime::reporter::Reporter;
pub use batch::Images;
pub use objective::{Objective, evaluate, for_model};

/// More would not make BatchNorm's statistics any steadier.
const CALIBRATION_IMAGES: usize = 2000;

pub struct ImageTask<'a> {
    pub model: ImageModel,
    pub objective: Box<dyn Objective>,
    /// Of a regression's targets. The result's head has it built in.
    pub standard: Standardization,
    pub params: &'a Params,
    pub annealing: Option<Annealing>,
    pub train: &'a [Picture],
    /// Those of the final evaluation.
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
            self.limits(self.params.valid_batch_size()),
            process_group,
            on_progress,
        )
    }
}

impl Task for ImageTask<'_> {
    type Batch = Images;

    fn parameters(&self) -> &[(String, Tensor)] {
        &self.model.body.parameters
    }

    fn statistics(&self) -> &[(String, Tensor)] {
        let body = &self.model.body;
        if body.parts.keeps_statistics { &[] } else { &body.statistics }
    }

    /// A plain average over training images, seen through the hard weights.
    fn calibrate(&self, reporter: &Reporter) -> Result<()> {
        if self.annealing.is_none()
            || !self.params.slb.enable_bn_calibration
            || self.model.body.parts.batch_norms.is_empty()
        {
            return Ok(());
        }
        let (pictures, mut seen) = (Vec::from_iter(self.train.iter().take(CALIBRATION_IMAGES)), 0);
        // In training's batches, whatever the evaluation's are: their size shapes the statistics.
        let limits = self.limits(self.params.batch_size());
        for process_group in pictures.chunks(limits.rows) {
            reporter.progress(Phase::Evaluate, seen as u64, pictures.len() as u64)?;
            seen += process_group.len();
            let pass = Pass::Calibrate { share: process_group.len() as f64 / seen as f64 };
            for batch in Images::collate(process_group, limits, None)? {
                drop(tch::no_grad(|| self.model.outputs(&batch.pixels, batch.fitted, pass)));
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

    fn limits(&self, rows: usize) -> MicroBatchLimits {
        MicroBatchLimits { rows: self.model.images_at_once(rows), tokens: 0 }
    }

    fn loss(&self, batch: &Images, pass: Pass) -> Tensor {
        self.objective.loss(&self.model.outputs(&batch.pixels, batch.fitted, pass), batch)
    }

    fn evaluate(
        &self,
        pictures: &[&Picture],
        process_group: &ProcessGroup,
        reporter: &Reporter,
    ) -> Result<Metrics> {
        Ok(self.predict(pictures, process_group, reporter)?.0)
    }

    /// Its samples hold images, so they go into files of their own and not into an event.
    fn sample(&self, step: u64, reporter: &Reporter) -> Result<Option<Sample>> {
        if step > 0 && !self.scored.is_empty() {
            let (scored, labels) = (
                self.predict(&self.scored, &ProcessGroup::alone(), reporter)?.1,
                self.model.classifier.labels(),
            );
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
        let (ImageModel { classifier, body, .. }, params) = (&self.model, self.params);
        body.head().rescale(self.standard.spread, self.standard.mean);
        match params.tuning.tuner {
            Tuner::Lora => artifact::adapter(
                folder,
                &body.parameters,
                params,
                json!({"modules_to_save": classifier.head_names()}),
            )?,
            Tuner::Full => artifact::layer_weights(folder, body, Some(classifier), params)?,
        }
        artifact::classifier(folder, classifier)?;
        Ok(artifact::model_card(
            folder,
            params,
            summary,
            artifact::Usage::of_classifier(params, classifier),
        )?)
    }
}
