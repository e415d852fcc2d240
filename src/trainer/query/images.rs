//! A finished image classifier at work.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use nibble::archive::Entry;
use nibble::i18n::Message;
use nibble::images::{Part, Picture, Reader};
use nibble::msg;
use nibble::params::Params;
use nibble::run::{Answer, Phase, Question};
use serde_json::{Map, Value, json};

use super::{Answers, Usable, progress, say, warn};
use crate::context::Context;
use crate::finished::Finished;
use crate::models::ImageModel;
use crate::tasks::log_probabilities;

/// How many classes a prediction lists.
const LIKELIEST: usize = 5;

pub struct Classifying {
    model: ImageModel,
    labels: Vec<String>,
    batch_size: usize,
}

/// The classes, likeliest first.
fn ranked(scores: &[f32]) -> Vec<usize> {
    let mut classes = Vec::from_iter(0..scores.len());
    classes.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    classes
}

impl Classifying {
    pub fn load(finished: &Finished, context: Context) -> Result<Classifying> {
        let model = finished.image_model(context)?;
        Ok(Classifying { labels: model.classifier.labels(), batch_size: finished.params.valid_batch_size(), model })
    }

    /// Gives `visit` each picture in order, with its classes' log-probabilities or the reason that it has none.
    fn classify(
        &self,
        pictures: &[&Picture],
        mut visit: impl FnMut(&Picture, Result<Vec<f32>, Message>) -> Result<()>,
    ) -> Result<()> {
        let at_once = self.model.images_at_once(self.batch_size);
        for (index, group) in pictures.chunks(at_once).enumerate() {
            progress(Phase::Evaluate, (index * at_once) as u64, pictures.len() as u64)?;
            let decoded = Picture::all_pixels(group);
            let pixels = Vec::from_iter(decoded.iter().flatten().map(|pixels| &**pixels)).concat();
            let rows: Vec<Vec<f32>> =
                if pixels.is_empty() { Vec::new() } else { log_probabilities(&self.model, &pixels).try_into()? };
            let mut rows = rows.into_iter();
            for (picture, outcome) in group.iter().zip(decoded) {
                visit(picture, outcome.map(|_| rows.next().expect("a row for each decoded picture")))?;
            }
        }
        Ok(())
    }

    /// The mean loss, the accuracy, and how many pictures they are of.
    fn score(&self, pictures: &[&Picture], skipped: &mut Vec<Message>) -> Result<(f64, f64, usize)> {
        let (mut loss, mut correct, mut count) = (0.0, 0.0, 0);
        self.classify(pictures, |picture, scores| {
            if let Ok(scores) = scores.map_err(|reason| skipped.push(reason)) {
                loss -= f64::from(scores[picture.label]);
                correct += f64::from(ranked(&scores)[0] == picture.label);
                count += 1;
            }
            Ok(())
        })?;
        Ok((loss / count as f64, correct / count as f64, count))
    }

    fn prediction(&self, file: Option<&str>, scores: &[f32]) -> Answer {
        let classes = ranked(scores);
        let probability = |&class: &usize| (self.labels[class].clone(), Value::from(f64::from(scores[class]).exp()));
        let probabilities: Map<String, Value> = classes.iter().take(LIKELIEST).map(probability).collect();
        let fields = [("label", self.labels[classes[0]].as_str().into()), ("probabilities", probabilities.into())];
        Answer::Result(file.map(|name| ("file", Value::from(name))).into_iter().chain(fields).collect())
    }
}

impl Usable for Classifying {
    fn evaluate(&self, data_path: &str, names: &[&str], split: Option<&str>) -> Result<Value> {
        let part = Part::open(data_path, names, "data_path", &Default::default(), false)?;
        if let Some(name) = split.filter(|_| !part.is_divided()) {
            warn(msg!("eval-no-parts", path = part.name(), name = name))?;
        }
        let (mut pictures, mut skipped) = (Vec::new(), Vec::new());
        for row in part.pictures(&self.labels, self.model.preprocessing) {
            part.located(row).map_or_else(|reason| skipped.push(reason), |picture| pictures.push(picture));
        }
        let (loss, accuracy, count) = self.score(&Vec::from_iter(&pictures), &mut skipped)?;
        let metrics = json!({"loss": loss, "accuracy": accuracy, "targets": count, "skipped": skipped.len()});
        part.notes_on(count, skipped)?.into_iter().try_for_each(warn)?;
        Ok(metrics)
    }

    fn predict(&self, data_path: &str, _: u32) -> Result<()> {
        let part = Part::whole(data_path, "data_path")?;
        let (pictures, mut skipped) = (Vec::from_iter(part.unlabelled(self.model.preprocessing)), Vec::new());
        self.classify(&Vec::from_iter(&pictures), |picture, scores| {
            let Ok(scores) = scores.map_err(|reason| skipped.push(reason)) else { return Ok(()) };
            Ok(say(self.prediction(Some(picture.name()), &scores))?)
        })?;
        Ok(part.notes_on(pictures.len() - skipped.len(), skipped)?.into_iter().try_for_each(warn)?)
    }

    fn answer(&self, question: Question) -> Result<Answers<'_>> {
        let Question::Image { base64 } = question else { return Err(msg!("question-needs-image").into()) };
        let bytes = BASE64_STANDARD.decode(base64).map_err(|_| msg!("question-needs-image"))?;
        let picture = Picture::new(Entry::in_memory("image".into(), bytes), 0, self.model.preprocessing);
        let pixels = picture
            .pixels()
            .map_err(|reason| if reason.key == "image-unreadable" { msg!("question-bad-image") } else { reason })?;
        let scores = Vec::<f32>::try_from(log_probabilities(&self.model, &pixels).get(0))?;
        Ok(Box::new([Ok(self.prediction(None, &scores))].into_iter()))
    }

    fn loss_on_scored(&self, params: &Params, most_rows: usize) -> Result<(f64, usize)> {
        let (preprocessing, on_progress) =
            (self.model.preprocessing, &mut |done, total| progress(Phase::Data, done as u64, total as u64));
        let images = Reader { params, preprocessing, memory_budget: 0, is_quick_check: false, on_progress }.read()?;
        let (_, mut rows) = params.scored(&images.train, images.valid.as_deref(), images.test.as_deref());
        rows.truncate(most_rows);
        self.score(&rows, &mut Vec::new()).map(|(loss, _, count)| (loss, count))
    }
}
