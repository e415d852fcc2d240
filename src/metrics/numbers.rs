//! Of classes and numbers. Each pair is the truth and then the prediction.

use std::collections::BTreeMap;

use super::{Figures, f1};

pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// Over the classes that occur on either side.
pub fn macro_f1<T: Ord>(pairs: &[(T, T)]) -> f64 {
    let mut counts = BTreeMap::<&T, [usize; 3]>::new();
    for (truth, guess) in pairs {
        counts.entry(guess).or_default()[0] += usize::from(truth == guess);
        counts.entry(guess).or_default()[1] += 1;
        counts.entry(truth).or_default()[2] += 1;
    }
    mean(counts.into_values().map(|[shared, guessed, true_count]| f1(shared, guessed, true_count)))
}

/// From 1. Equal values share their mean rank.
fn ranks(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let values = Vec::from_iter(values);
    let mut sorted = values.clone();
    sorted.sort_by(f64::total_cmp);
    let rank = |value: &f64| {
        sorted.partition_point(|other| other < value)
            + sorted.partition_point(|other| other <= value)
            + 1
    };
    values.iter().map(|value| rank(value) as f64 / 2.0).collect()
}

/// Not finite unless both classes occur.
pub fn auc(pairs: &[(bool, f64)]) -> f64 {
    let ranks = ranks(pairs.iter().map(|(_, score)| *score));
    let of_positives = Vec::from_iter(
        pairs.iter().zip(ranks).filter(|((is_positive, _), _)| *is_positive).map(|(_, rank)| rank),
    );
    let (positives, negatives) =
        (of_positives.len() as f64, (pairs.len() - of_positives.len()) as f64);
    (of_positives.iter().sum::<f64>() - positives * (positives + 1.0) / 2.0)
        / (positives * negatives)
}

pub fn regression(pairs: &[(f64, f64)]) -> Figures {
    let errors = || pairs.iter().map(|(truth, guess)| truth - guess);
    let (squared, centre) =
        (mean(errors().map(|error| error * error)), mean(pairs.iter().map(|(truth, _)| *truth)));
    let variance = mean(pairs.iter().map(|(truth, _)| (truth - centre).powi(2)));
    vec![
        ("rmse", squared.sqrt()),
        ("mae", mean(errors().map(f64::abs))),
        ("r2", 1.0 - squared / variance),
    ]
}

pub fn spearman(pairs: &[(f64, f64)]) -> f64 {
    let (truths, guesses) =
        (ranks(pairs.iter().map(|pair| pair.0)), ranks(pairs.iter().map(|pair| pair.1)));
    let centre = (pairs.len() + 1) as f64 / 2.0;
    let covariance =
        |a: &[f64], b: &[f64]| mean(a.iter().zip(b).map(|(a, b)| (a - centre) * (b - centre)));
    covariance(&truths, &guesses)
        / (covariance(&truths, &truths) * covariance(&guesses, &guesses)).sqrt()
}

/// Where some numbers lie. A model learns them best as distances from the mean, in spreads.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Standardization {
    pub mean: f64,
    pub spread: f64,
}

impl Standardization {
    pub const NONE: Standardization = Standardization { mean: 0.0, spread: 1.0 };

    /// Of those that are there. Numbers that are all the same have a spread of 1.
    pub fn of(numbers: impl Iterator<Item = f64> + Clone) -> Standardization {
        let numbers = numbers.filter(|number| number.is_finite());
        let centre = Some(mean(numbers.clone())).filter(|centre| centre.is_finite()).unwrap_or(0.0);
        let spread = mean(numbers.map(|number| (number - centre).powi(2))).sqrt();
        Standardization {
            mean: centre,
            spread: if spread > 1e-9 * centre.abs() { spread } else { 1.0 },
        }
    }
}
