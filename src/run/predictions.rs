//! `predictions.json`: how a classifier did on the rows of its final evaluation.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Predictions {
    pub format_version: u64,
    /// By class number.
    pub labels: Vec<String>,
    /// The true class, the predicted one and how often, for each pair that occurred.
    pub confusion: Vec<(usize, usize, u64)>,
    pub samples: Vec<Prediction>,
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
