//! Builds a classifier's confusion matrix for the job page.

use std::cmp::Reverse;
use std::collections::HashMap;

use nibble::protocol::Predictions;

/// With more classes than this, the matrix shows only those that are confused most often.
const CLASSES_SHOWN: usize = 20;
const SHADES: u64 = 5;

pub struct ConfusionMatrix {
    pub rows: Vec<Row>,
    pub is_partial: bool,
}

/// The examples of one true class, counted by predicted class.
pub struct Row {
    pub label: String,
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub count: u64,
    /// The shade runs from 0 to `SHADES`, in proportion to the cell's share of its row.
    pub shade: u64,
    pub is_right: bool,
}

impl ConfusionMatrix {
    pub fn of(predictions: &Predictions) -> ConfusionMatrix {
        let classes = predictions.labels.len();
        let mut totals = vec![0; classes];
        let mut mistakes = vec![0; classes];
        let mut counts = HashMap::new();
        for &(truth, predicted, count) in predictions
            .confusion
            .iter()
            .filter(|(truth, predicted, _)| *truth.max(predicted) < classes)
        {
            counts.insert((truth, predicted), count);
            totals[truth] += count;
            if truth != predicted {
                mistakes[truth] += count;
                mistakes[predicted] += count;
            }
        }
        let mut shown = Vec::from_iter(0..classes);
        shown.sort_by_key(|&class| Reverse(mistakes[class]));
        shown.truncate(CLASSES_SHOWN);
        shown.sort_unstable();
        let cell = |truth: usize, predicted: usize| {
            let count = counts.get(&(truth, predicted)).copied().unwrap_or(0);
            Cell {
                count,
                shade: (count * SHADES).div_ceil(totals[truth].max(1)),
                is_right: truth == predicted,
            }
        };
        let row = |&truth: &usize| Row {
            label: predictions.labels[truth].clone(),
            cells: shown.iter().map(|&predicted| cell(truth, predicted)).collect(),
        };
        ConfusionMatrix {
            rows: shown.iter().map(row).collect(),
            is_partial: classes > CLASSES_SHOWN,
        }
    }
}
