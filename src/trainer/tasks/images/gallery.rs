//! Writes the thumbnails and predictions that a job's page shows for an image model.

use std::fs;

use anyhow::Result;
use nibble::data::image::{Picture, Truth, thumbnail};
use nibble::metrics::Object;
use nibble::params::plain;
use nibble::protocol::{
    PicturePrediction, Prediction, Predictions, RunFolder, TextPrediction, confusion,
};
use serde_json::Value;

use super::detection::{confident_objects, format_counts};
use crate::tasks::objectives::number;

const THUMBNAIL_SIDE: u32 = 192;
/// A thumbnail with boxes on it needs more room.
const DETECTION_SIDE: u32 = 384;

pub fn write(
    folder: &RunFolder,
    scored: &[(&Picture, Value)],
    labels: &[String],
    shown: usize,
) -> Result<()> {
    let predicted_class =
        |prediction: &Value| labels.iter().position(|label| prediction["label"] == *label);
    let mut predictions = Predictions::new(labels.to_vec());
    predictions.confusion = confusion(
        scored
            .iter()
            .filter_map(|(picture, own)| Some((picture.truth.class(), predicted_class(own)?))),
    );
    predictions
        .plot(scored.iter().map(|(picture, own)| [picture.truth.number(), number(&own["value"])]));
    for (index, (picture, own)) in scored.iter().enumerate().take(shown) {
        // The data may be gone by now, and the run is worth more than a thumbnail.
        let Ok(original) = picture.original() else { continue };
        let (side, expected) = match &picture.truth {
            Truth::Objects(objects) => {
                (DETECTION_SIDE, format_counts(objects.iter().map(|object| object.class), labels))
            }
            other => (THUMBNAIL_SIDE, other.number().to_string()),
        };
        let image = format!("samples/{index}.png");
        let file = picture.name().to_owned();
        fs::create_dir_all(folder.path().join("samples"))?;
        fs::write(folder.path().join(&image), thumbnail(&original, side, image::ImageFormat::Png))?;
        let listed = |objects: &[Object]| {
            objects.iter().map(|object| (object.class, object.bounds)).collect()
        };
        match predicted_class(own) {
            Some(predicted) => {
                let probability = number(&own["probabilities"][&labels[predicted]]);
                predictions.samples.push(Prediction {
                    file,
                    image,
                    truth: picture.truth.class(),
                    predicted,
                    probability,
                });
            }
            None => predictions.pictures.push(PicturePrediction {
                image,
                sides: picture.sides,
                text: TextPrediction { input: file, expected, predicted: plain(&own["output"]) },
                boxes: listed(&confident_objects(own, labels)),
                true_boxes: listed(picture.truth.objects()),
            }),
        }
    }
    Ok(folder.write_predictions(&predictions)?)
}
