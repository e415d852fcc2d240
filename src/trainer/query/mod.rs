//! Scoring, predicting with and exporting a finished run. A query comes as JSON, and its answers go out as JSON lines.

mod result;

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use nibble::dataset::VALID_NAMES;
use nibble::files::{self, unwritable};
use nibble::i18n::Message;
use nibble::images::{Part, Picture};
use nibble::msg;
use nibble::params::Device;
use nibble::run::{Action, Answer, ExportFormat, Query};
use serde_json::{Map, Value, json};

use crate::context::Context;
use crate::export::{onnx, packed};
use crate::models::ImageModel;
use crate::tasks::log_probabilities;
use crate::{failure, hardware};
use result::Finished;

/// How many classes a prediction lists.
const LIKELIEST: usize = 5;

pub fn run() -> Result<u8> {
    let query: Query = serde_json::from_reader(std::io::stdin())?;
    let Err(error) = failure::catching_panics(|| answer(&query)) else { return Ok(0) };
    let message = failure::explain(&error, &query.result);
    let code = failure::exit_code(&message);
    say(Answer::Failed(message)).map(|()| code)
}

fn say(answer: Answer) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&answer)?)?)
}

fn answer(query: &Query) -> Result<()> {
    let finished = Finished::open(&query.result)?;
    let hardware = hardware::probe();
    let gpu = hardware.choose(&Device { device: query.device.clone(), ..Device::default() })?;
    let (context, warnings) = crate::twins::choose(Context::new(&hardware, gpu));
    warnings.into_iter().try_for_each(|warning| say(Answer::Warning(warning)))?;
    let _no_grad = tch::no_grad_guard();
    match &query.action {
        Action::Evaluate { data_path, split } => {
            let names = match split.as_deref() {
                Some("val") => VALID_NAMES.to_vec(),
                Some(name) => vec![name],
                None => [&["test"], VALID_NAMES].concat(),
            };
            let part = Part::open(data_path, &names, "data_path", &Default::default(), false)?;
            if let Some(name) = split.as_ref().filter(|_| !part.is_divided()) {
                say(Answer::Warning(msg!("eval-no-parts", path = part.name(), name = name)))?;
            }
            evaluate(&finished.load(context)?, &part, finished.batch_size())
        }
        Action::Predict { data_path } => {
            let part = Part::whole(data_path, "data_path")?;
            predict(&finished.load(context)?, &part, finished.batch_size())
        }
        Action::Export { format, output } => export(&finished, context, *format, output),
    }
}

/// Gives `visit` each picture in order, with its classes' log-probabilities or the reason that it has none.
fn classify(
    model: &ImageModel,
    pictures: &[Picture],
    batch_size: usize,
    mut visit: impl FnMut(&Picture, Result<Vec<f32>, Message>) -> Result<()>,
) -> Result<()> {
    for group in pictures.chunks(model.images_at_once(batch_size)) {
        let decoded = Picture::all_pixels(&Vec::from_iter(group));
        let pixels = Vec::from_iter(decoded.iter().flatten().map(|pixels| &**pixels)).concat();
        let rows =
            if pixels.is_empty() { Vec::new() } else { Vec::<Vec<f32>>::try_from(log_probabilities(model, &pixels))? };
        let mut rows = rows.into_iter();
        for (picture, outcome) in group.iter().zip(decoded) {
            visit(picture, outcome.map(|_| rows.next().expect("a row for each decoded picture")))?;
        }
    }
    Ok(())
}

/// The classes, likeliest first.
fn ranked(scores: &[f32]) -> Vec<usize> {
    let mut classes = Vec::from_iter(0..scores.len());
    classes.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    classes
}

fn evaluate(model: &ImageModel, part: &Part, batch_size: usize) -> Result<()> {
    let (mut pictures, mut skipped) = (Vec::new(), Vec::new());
    for row in part.pictures(&model.classifier.labels(), model.preprocessing) {
        part.located(row).map_or_else(|reason| skipped.push(reason), |picture| pictures.push(picture));
    }
    let (mut loss, mut correct, mut count) = (0.0, 0.0, 0_u32);
    classify(model, &pictures, batch_size, |picture, scores| {
        match scores {
            Ok(scores) => {
                loss -= f64::from(scores[picture.label]);
                correct += f64::from(ranked(&scores)[0] == picture.label);
                count += 1;
            }
            Err(reason) => skipped.push(reason),
        }
        Ok(())
    })?;
    let targets = f64::from(count);
    let metrics =
        json!({"loss": loss / targets, "accuracy": correct / targets, "targets": count, "skipped": skipped.len()});
    part.notes_on(count as usize, skipped)?.into_iter().try_for_each(|note| say(Answer::Warning(note)))?;
    say(Answer::Result(metrics))
}

fn predict(model: &ImageModel, part: &Part, batch_size: usize) -> Result<()> {
    let (labels, pictures) = (model.classifier.labels(), Vec::from_iter(part.unlabelled(model.preprocessing)));
    let mut skipped = Vec::new();
    classify(model, &pictures, batch_size, |picture, scores| {
        let Some(scores) = scores.map_err(|reason| skipped.push(reason)).ok() else { return Ok(()) };
        let classes = ranked(&scores);
        let probability = |&class: &usize| (labels[class].clone(), Value::from(f64::from(scores[class]).exp()));
        let probabilities: Map<String, Value> = classes.iter().take(LIKELIEST).map(probability).collect();
        say(Answer::Result(
            json!({"file": picture.name(), "label": labels[classes[0]], "probabilities": probabilities}),
        ))
    })?;
    part.notes_on(pictures.len() - skipped.len(), skipped)?.into_iter().try_for_each(|note| say(Answer::Warning(note)))
}

fn export(finished: &Finished, context: Context, format: ExportFormat, output: &Path) -> Result<()> {
    let bytes = match (format, &finished.packed) {
        (ExportFormat::Onnx, _) => onnx::encode(&finished.load(context)?),
        (ExportFormat::Packed, Some(file)) => {
            packed::read_header(file).and_then(|_| fs::read(file).map_err(|error| files::unreadable(file, error)))?
        }
        (ExportFormat::Packed, None) => return Err(msg!("export-needs-slb").into()),
    };
    let path = if output.is_dir() || output.to_string_lossy().ends_with('/') {
        output.join(format.file_name())
    } else {
        output.to_owned()
    };
    fs::create_dir_all(path.parent().unwrap_or(output))
        .and_then(|()| files::replace(&path, |draft| fs::write(draft, &bytes)))
        .map_err(|error| unwritable(&path, error))?;
    say(Answer::Result(json!({"format": format, "path": path, "bytes": bytes.len()})))
}
