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
