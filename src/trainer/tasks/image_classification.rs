//! Telling which class an image belongs to.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::i18n::Message;
use nibble::images::{Picture, append_varied, thumbnail};
use nibble::params::{Params, Tuner};
use nibble::run::{FORMAT_VERSION, Phase, Prediction, Predictions, Sample, Summary, confusion};
use nibble::slb::Annealing;
use tch::{Device, Kind, Reduction, Tensor};

use super::{Batch, Limits, Task, Variation};
use crate::export;
use crate::layers::{Pass, Score};
use crate::models::ImageModel;
use crate::reporter::Reporter;

/// More would not make BatchNorm's statistics any steadier.
const CALIBRATION_IMAGES: usize = 2000;
const THUMBNAIL_SIDE: u32 = 192;

pub struct ImageClassification<'a> {
    pub model: ImageModel,
    pub params: &'a Params,
    pub annealing: Option<Annealing>,
    pub train: &'a [Picture],
    /// Those of the final evaluation.
    pub scored: Vec<&'a Picture>,
}

pub struct Images {
    pixels: Vec<u8>,
    labels: Vec<i64>,
}

impl Batch for Images {
    type Row = Picture;

    fn collate(rows: &[&Picture], limits: Limits, mut variation: Option<Variation>) -> Result<Vec<Images>, Message> {
        let batch = |pictures: &[&Picture]| {
            let mut pixels = Vec::new();
            for image in Picture::all_pixels(pictures) {
                match &mut variation {
                    Some(Variation { augment, stream }) => append_varied(&mut pixels, &image?, *augment, stream),
                    None => pixels.extend_from_slice(&image?),
                }
            }
            Ok(Images { pixels, labels: pictures.iter().map(|picture| picture.label as i64).collect() })
        };
        rows.chunks(limits.rows).map(batch).collect()
    }

    fn tokens(&self) -> u64 {
        0
    }

    fn targets(&self) -> u64 {
        self.labels.len() as u64
    }
}

/// `[images, classes]`, on the host.
pub fn log_probabilities(model: &ImageModel, pixels: &[u8]) -> Tensor {
    tch::no_grad(|| model.logits(pixels, Pass::Eval).log_softmax(1, None).to(Device::Cpu))
}

impl ImageClassification<'_> {
    /// Gives `visit` the batches of an evaluation, with progress.
    fn in_batches(&self, pictures: &[&Picture], reporter: &Reporter, mut visit: impl FnMut(Images)) -> Result<()> {
        let limits = self.limits(self.params.valid_batch_size());
        for (index, group) in pictures.chunks(limits.rows).enumerate() {
            reporter.progress(Phase::Evaluate, (index * limits.rows) as u64, pictures.len() as u64)?;
            Images::collate(group, limits, None)?.into_iter().for_each(&mut visit);
        }
        Ok(())
    }

    fn write_predictions(&self, reporter: &Reporter) -> Result<()> {
        let mut batches = Vec::new();
        self.in_batches(&self.scored, reporter, |batch| batches.push(log_probabilities(&self.model, &batch.pixels)))?;
        let (confidence, guesses) = Tensor::cat(&batches, 0).max_dim(1, false);
        let guesses: Vec<usize> = Vec::<i64>::try_from(guesses)?.into_iter().map(|guess| guess as usize).collect();
        let confusion = confusion(self.scored.iter().map(|picture| picture.label).zip(guesses.iter().copied()));
        let mut samples = Vec::new();
        for (index, picture) in self.scored.iter().enumerate().take(self.params.evaluation.num_samples as usize) {
            // The data may be gone by now, and the run is worth more than a thumbnail.
            let Ok(original) = picture.original() else { continue };
            let image = format!("samples/{index}.png");
            fs::create_dir_all(reporter.folder.path().join("samples"))?;
            fs::write(
                reporter.folder.path().join(&image),
                thumbnail(&original, THUMBNAIL_SIDE, image::ImageFormat::Png),
            )?;
            let (file, probability) = (picture.name().to_owned(), confidence.double_value(&[index as i64]).exp());
            samples.push(Prediction { file, image, truth: picture.label, predicted: guesses[index], probability });
        }
        let labels = self.model.classifier.labels();
        Ok(reporter.folder.write_predictions(&Predictions {
            format_version: FORMAT_VERSION,
            labels,
            confusion,
            samples,
            texts: Vec::new(),
        })?)
    }
}

impl Task for ImageClassification<'_> {
    type Batch = Images;

    fn parameters(&self) -> &[(String, Tensor)] {
        &self.model.parameters
    }

    fn statistics(&self) -> &[(String, Tensor)] {
        &self.model.statistics
    }

    /// A plain average over training images, seen through the hard weights.
    fn calibrate(&self, reporter: &Reporter) -> Result<()> {
        if self.annealing.is_none() || !self.params.slb.enable_bn_calibration || self.model.parts.batch_norms.is_empty()
        {
            return Ok(());
        }
        let (pictures, mut seen) = (Vec::from_iter(self.train.iter().take(CALIBRATION_IMAGES)), 0);
        // In training's batches, whatever the evaluation's are: their size shapes the statistics.
        let limits = self.limits(self.params.training.train_batch_size as usize);
        for group in pictures.chunks(limits.rows) {
            reporter.progress(Phase::Evaluate, seen as u64, pictures.len() as u64)?;
            seen += group.len();
            let pass = Pass::Calibrate { share: group.len() as f64 / seen as f64 };
            for batch in Images::collate(group, limits, None)? {
                drop(tch::no_grad(|| self.model.logits(&batch.pixels, pass)));
            }
        }
        Ok(())
    }

    fn temperature(&self, step: u64) -> Option<f64> {
        self.annealing?.temperature(step)
    }

    fn model_bytes(&self) -> u64 {
        if self.annealing.is_some() { export::packed::bytes(&self.model) } else { self.model.bytes }
    }

    fn float_bytes(&self) -> Option<u64> {
        (self.params.quantization.quant_bits > 0).then(|| 4 * self.model.network.float_count())
    }

    fn limits(&self, rows: usize) -> Limits {
        Limits { rows: self.model.images_at_once(rows), tokens: 0 }
    }

    fn score(&self, batch: &Images, pass: Pass) -> Score {
        let (logits, labels) = (self.model.logits(&batch.pixels, pass), self.model.context.indices(&batch.labels));
        Score {
            loss: logits.cross_entropy_loss::<Tensor>(&labels, None, Reduction::Sum, -100, 0.0),
            correct: logits.argmax(1, false).eq_tensor(&labels).sum(Kind::Float),
        }
    }

    /// Its samples hold images, so they go into files of their own and not into an event.
    fn sample(&self, step: u64, reporter: &Reporter) -> Result<Option<Sample>> {
        if step > 0 && !self.scored.is_empty() {
            self.write_predictions(reporter)?;
        }
        Ok(None)
    }

    fn export(&self, folder: &Path, summary: &Summary) -> Result<()> {
        match self.params.tuning.tuner {
            Tuner::Lora => {
                let own_settings = serde_json::json!({"modules_to_save": ["classifier"]});
                export::adapter(folder, &self.model.parameters, self.params, own_settings)?
            }
            Tuner::Full => export::image_weights(folder, &self.model, self.params)?,
        }
        export::classifier(folder, &self.model.classifier)?;
        Ok(export::model_card(
            folder,
            self.params,
            summary,
            export::Usage::of_classifier(self.params, &self.model.classifier),
        )?)
    }
}
