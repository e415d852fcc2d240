//! Describes `predictions.json`, which shows how a model did on the rows of its final evaluation.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Predictions {
    pub format_version: u64,
    /// The labels are indexed by class.
    pub labels: Vec<String>,
    /// Each entry is a true class, a predicted class and how often that pair occurred.
    pub confusion: Vec<(usize, usize, u64)>,
    pub samples: Vec<Prediction>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub texts: Vec<TextPrediction>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<PicturePrediction>,
    /// A regression keeps the true and the predicted number of some rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub points: Vec<[f64; 2]>,
    /// This is each feature's share of the trees' split gain, greatest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub importance: Vec<(String, f64)>,
    /// A multi-label classifier has a score for each label in place of a confusion matrix.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub label_scores: Vec<LabelScore>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelScore {
    pub label: String,
    /// This many of the scored rows have the label.
    pub rows: usize,
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
}

/// Holds the prediction of an image regression or a detector for one image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PicturePrediction {
    /// This is the path of a thumbnail in the run folder.
    pub image: String,
    /// These are the original's width and height, which the boxes are relative to.
    pub sides: [u32; 2],
    /// The `input` of this text is the file's name.
    #[serde(flatten)]
    pub text: TextPrediction,
    /// Each box comes with the index of its class.
    pub boxes: Vec<(usize, [f64; 4])>,
    pub true_boxes: Vec<(usize, [f64; 4])>,
}

/// At most this many points are plotted.
const MAX_POINTS: usize = 500;

impl Predictions {
    pub fn new(labels: Vec<String>) -> Predictions {
        Predictions { format_version: super::FORMAT_VERSION, labels, ..Predictions::default() }
    }

    /// Keeps an evenly spaced sample of the pairs whose numbers are both finite.
    pub fn plot(&mut self, pairs: impl Iterator<Item = [f64; 2]>) {
        let pairs =
            Vec::from_iter(pairs.filter(|pair| pair.iter().all(|number| number.is_finite())));
        self.points = spread_over(&pairs, MAX_POINTS).copied().collect();
    }
}

/// Takes `wanted` evenly spaced items, since a list may be sorted by class.
pub fn spread_over<T>(items: &[T], wanted: usize) -> impl Iterator<Item = &T> {
    items.iter().step_by((items.len() / wanted.max(1)).max(1)).take(wanted)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextPrediction {
    /// Only the start of the input is kept.
    pub input: String,
    /// This is empty where the data gives no answer.
    pub expected: String,
    pub predicted: String,
}

/// Counts (true, predicted) pairs into the nonzero cells of a confusion matrix.
pub fn confusion(pairs: impl Iterator<Item = (usize, usize)>) -> Vec<(usize, usize, u64)> {
    let mut counts = std::collections::BTreeMap::new();
    pairs.for_each(|pair| *counts.entry(pair).or_insert(0) += 1);
    counts.into_iter().map(|((truth, guess), count)| (truth, guess, count)).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    /// This is the image's name in the dataset.
    pub file: String,
    /// This is the path of a thumbnail in the run folder.
    pub image: String,
    pub truth: usize,
    pub predicted: usize,
    pub probability: f64,
}
