//! `predictions.json`: how a model did on the rows of its final evaluation.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Predictions {
    pub format_version: u64,
    /// By class number.
    pub labels: Vec<String>,
    /// The true class, the predicted one and how often, for each pair that occurred.
    pub confusion: Vec<(usize, usize, u64)>,
    pub samples: Vec<Prediction>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub texts: Vec<TextPrediction>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<PicturePrediction>,
    /// Of a regression: the true number and the predicted one, for some rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub points: Vec<[f64; 2]>,
    /// Each feature's share of what the trees' splits gained, greatest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub importance: Vec<(String, f64)>,
}

/// Of a regression or a detector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PicturePrediction {
    /// A small copy, in the run's folder.
    pub image: String,
    /// The original's width and height, which the boxes go by.
    pub sides: [u32; 2],
    /// Its input is the file's name.
    #[serde(flatten)]
    pub text: TextPrediction,
    /// Each with its class's number.
    pub boxes: Vec<(usize, [f64; 4])>,
    pub true_boxes: Vec<(usize, [f64; 4])>,
}

/// At most this many are plotted.
const MOST_POINTS: usize = 500;

impl Predictions {
    pub fn new(labels: Vec<String>) -> Predictions {
        Predictions { format_version: super::FORMAT_VERSION, labels, ..Predictions::default() }
    }

    /// Takes some from all along the pairs that are two numbers.
    pub fn plot(&mut self, pairs: impl Iterator<Item = [f64; 2]>) {
        let pairs =
            Vec::from_iter(pairs.filter(|pair| pair.iter().all(|number| number.is_finite())));
        self.points = spread_over(&pairs, MOST_POINTS).copied().collect();
    }
}

/// So many from all along a list, which may be sorted by class.
pub fn spread_over<T>(items: &[T], wanted: usize) -> impl Iterator<Item = &T> {
    items.iter().step_by((items.len() / wanted.max(1)).max(1)).take(wanted)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextPrediction {
    /// Its start.
    pub input: String,
    /// Empty where the data gives none.
    pub expected: String,
    pub predicted: String,
}

/// The true class, the predicted one and how often, for each pair that occurs.
pub fn confusion(pairs: impl Iterator<Item = (usize, usize)>) -> Vec<(usize, usize, u64)> {
    let mut counts = std::collections::BTreeMap::new();
    pairs.for_each(|pair| *counts.entry(pair).or_insert(0) += 1);
    counts.into_iter().map(|((truth, guess), count)| (truth, guess, count)).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    /// In the data.
    pub file: String,
    /// A small copy, in the run's folder.
    pub image: String,
    pub truth: usize,
    pub predicted: usize,
    pub probability: f64,
}
