//! Runs inference with a trained image model.

use anyhow::Result;
use nibble::data::image::{ImageSplit, Picture, Reader, Truth};
use nibble::metrics::Standardization;
use nibble::msg;
use nibble::params::Params;
use nibble::protocol::{Answer, EvalRequest, Evaluated, Metrics, Phase, Question};
use nibble::util::i18n::Message;
use serde_json::{Value, json};

use super::{Answers, InferenceModel, progress, say, warn};
use crate::artifact::trained_model::TrainedModel;
use crate::layers::Pass;
use crate::models::ImageModel;
use crate::runtime::context::Context;
use crate::runtime::distributed::ProcessGroup;
use crate::tasks::images::{self, ImageMicroBatch, Objective};
use crate::tasks::{MicroBatch, MicroBatchLimits};

/// At most this many bytes of decoded pixels are cached. Images beyond that are decoded twice.
const PIXEL_BUDGET: usize = 256 << 20;
/// A detector's objects that score below this are left out of a prediction.
const SCORE_THRESHOLD: f64 = 0.05;

pub struct ImageInference<'a> {
    params: &'a Params,
    model: ImageModel,
    objective: Box<dyn Objective>,
    limits: MicroBatchLimits,
}

impl<'a> ImageInference<'a> {
    pub fn load(trained: &'a TrainedModel, context: Context) -> Result<ImageInference<'a>> {
        let model = trained.image_model(context)?;
        let params = &trained.params;
        let limits = MicroBatchLimits {
            repeats_per_token: 1,
            rows: model.images_per_micro_batch(params.valid_batch_size()),
            tokens: 0,
        };
        Ok(ImageInference {
            objective: images::for_model(&model, Standardization::NONE),
            params,
            model,
            limits,
        })
    }

    fn with_reader<T>(&self, params: &Params, read: impl FnOnce(Reader) -> T) -> T {
        let on_progress = &mut |done, total| progress(Phase::Data, done as u64, total as u64);
        read(Reader {
            params,
            preprocessing: self.model.preprocessing,
            memory_budget: PIXEL_BUDGET,
            is_quick_check: false,
            on_progress,
        })
    }

    fn score(&self, pictures: &[&Picture]) -> Result<Metrics> {
        let on_progress = &|done, total| progress(Phase::Evaluate, done, total);
        Ok(images::evaluate(
            &*self.objective,
            &self.model,
            pictures,
            self.limits,
            &ProcessGroup::single_process(),
            on_progress,
        )?
        .0)
    }

    /// Returns the name and the prediction of each readable image. For each of the others, it adds
    /// the reason to `skipped`.
    fn predict_batch(
        &self,
        pictures: Vec<Picture>,
        skipped: &mut Vec<Message>,
    ) -> Result<Vec<(String, Value)>> {
        let loaded = Picture::load_all(pictures, true)?
            .into_iter()
            .filter_map(|loaded| loaded.map_err(|reason| skipped.push(reason)).ok());
        let pictures = Vec::from_iter(loaded.map(|(picture, _)| picture));
        let mut predictions = Vec::new();
        for batch in ImageMicroBatch::collate(&Vec::from_iter(&pictures), self.limits, None)? {
            predictions.extend(self.objective.predictions(
                &self.model.outputs(&batch.pixels, batch.fitted, Pass::Eval),
                &batch,
            )?);
        }
        for objects in predictions
            .iter_mut()
            .filter_map(|prediction| prediction.get_mut("objects")?.as_array_mut())
        {
            objects.retain(|object| object["score"].as_f64() >= Some(SCORE_THRESHOLD));
        }
        Ok(pictures.iter().map(|picture| picture.name().to_owned()).zip(predictions).collect())
    }
}

impl InferenceModel for ImageInference<'_> {
    fn evaluate(&self, request: &EvalRequest) -> Result<Evaluated> {
        let (data_path, split_names) = (super::only_path(request)?, &super::split_names(request));
        let mut with_default_columns = Params::default();
        with_default_columns.job.task = self.params.job.task;
        with_default_columns.job.hub = self.params.job.hub;
        let open = |params| ImageSplit::open(data_path, split_names, "data_path", params, false);
        let part =
            open(self.params).or_else(|error| open(&with_default_columns).map_err(|_| error))?;
        let mut notes = Vec::new();
        if let Some(name) = request.split.as_ref().filter(|_| !part.is_divided()) {
            warn(msg!("eval-no-parts", path = part.name(), name = name))?;
        }
        let pictures = self.with_reader(self.params, |mut reader| {
            reader.load(&part, &self.model.classifier.labels(), request.max_rows, &mut notes)
        })?;
        notes.into_iter().try_for_each(|note| warn(note.message))?;
        let wanted = part.count().min(request.max_rows.map_or(usize::MAX, |rows| rows as usize));
        let mut metrics = json!(self.score(&Vec::from_iter(&pictures))?);
        (metrics["targets"], metrics["skipped"]) =
            (pictures.len().into(), (wanted - pictures.len()).into());
        Ok(Evaluated { metrics, ..Evaluated::default() })
    }

    fn predict(&self, data_path: &str, _: u32) -> Result<()> {
        let part = ImageSplit::whole(data_path, self.params.job.hub, "data_path")?;
        let mut skipped = Vec::new();
        let mut pending = part.unlabelled(self.model.preprocessing);
        for done in (0..part.count()).step_by(self.limits.rows) {
            progress(Phase::Evaluate, done as u64, part.count() as u64)?;
            for (name, prediction) in
                self.predict_batch(pending.by_ref().take(self.limits.rows).collect(), &mut skipped)?
            {
                say(super::keyed_result("file", name, prediction))?;
            }
        }
        Ok(part.notes_on(part.count() - skipped.len(), skipped)?.into_iter().try_for_each(warn)?)
    }

    fn answer(&self, question: Question) -> Result<Answers<'_>> {
        let Question::Image { base64 } = question else {
            return Err(msg!("question-needs-image").into());
        };
        let picture =
            Picture::new(super::decode_image(&base64)?, Truth::None, self.model.preprocessing);
        Ok(Box::new(
            self.predict_batch(vec![picture], &mut Vec::new())?
                .into_iter()
                .map(|(_, prediction)| Ok(Answer::Result(prediction))),
        ))
    }

    fn eval_loss(&self, params: &Params, max_rows: usize) -> Result<(f64, usize)> {
        let images = self.with_reader(params, |reader| reader.read())?;
        let (_, mut rows) =
            params.scored(&images.train, images.valid.as_deref(), images.test.as_deref());
        rows.truncate(max_rows);
        Ok((self.score(&rows)?.get("loss").copied().unwrap_or(f64::NAN), rows.len()))
    }
}
