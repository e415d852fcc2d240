//! A classifier's confusion matrix and sample predictions, as the job page shows them.

use std::cmp::Reverse;
use std::collections::HashMap;

use nibble::protocol::Predictions;

/// With more classes than this, the matrix keeps to the most confused.
const CLASSES_SHOWN: usize = 20;
const SHADES: u64 = 5;

pub struct Matrix {
    pub rows: Vec<Row>,
    pub is_partial: bool,
}

/// The images of one true class, by the class predicted.
pub struct Row {
    pub label: String,
    pub cells: Vec<Cell>,
}

pub struct Cell {
    pub count: u64,
    /// From 0 to `SHADES`, by its share of the row.
    pub shade: u64,
    pub is_right: bool,
}

impl Matrix {
    pub fn of(predictions: &Predictions) -> Matrix {
        let classes = predictions.labels.len();
        let (mut totals, mut mistakes, mut counts) =
            (vec![0; classes], vec![0; classes], HashMap::new());
        for &(truth, guess, count) in
            predictions.confusion.iter().filter(|(truth, guess, _)| *truth.max(guess) < classes)
        {
            counts.insert((truth, guess), count);
            totals[truth] += count;
            if truth != guess {
                mistakes[truth] += count;
                mistakes[guess] += count;
            }
        }
        let mut shown = Vec::from_iter(0..classes);
        shown.sort_by_key(|&class| Reverse(mistakes[class]));
        shown.truncate(CLASSES_SHOWN);
        shown.sort_unstable();
        let cell = |truth: usize, guess: usize| {
            let count = counts.get(&(truth, guess)).copied().unwrap_or(0);
            Cell {
                count,
                shade: (count * SHADES).div_ceil(totals[truth].max(1)),
                is_right: truth == guess,
            }
        };
        let row = |&truth: &usize| Row {
            label: predictions.labels[truth].clone(),
            cells: shown.iter().map(|&guess| cell(truth, guess)).collect(),
        };
        Matrix { rows: shown.iter().map(row).collect(), is_partial: classes > CLASSES_SHOWN }
    }
}
