//! Computes classification and regression metrics. Each pair is the truth and then the prediction.

use std::collections::BTreeMap;

use super::{MetricList, f1};

pub fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// Returns the mean F1 of the classes that occur among the truths or the predictions.
pub fn macro_f1<T: Ord>(pairs: &[(T, T)]) -> f64 {
    let mut counts = BTreeMap::<&T, [usize; 3]>::new();
    for (truth, prediction) in pairs {
        counts.entry(prediction).or_default()[0] += usize::from(truth == prediction);
        counts.entry(prediction).or_default()[1] += 1;
        counts.entry(truth).or_default()[2] += 1;
    }
    mean(
        counts
            .into_values()
            .map(|[shared, predicted_count, true_count]| f1(shared, predicted_count, true_count)),
    )
}

/// Ranks values from 1. Equal values share their mean rank.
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

/// Returns the area under the ROC curve, which is the Mann-Whitney U statistic divided by
/// `positives × negatives`. It is not finite unless both classes occur.
pub fn auc(pairs: &[(bool, f64)]) -> f64 {
    let ranks = ranks(pairs.iter().map(|(_, score)| *score));
    let of_positives = Vec::from_iter(
        pairs.iter().zip(ranks).filter(|((is_positive, _), _)| *is_positive).map(|(_, rank)| rank),
    );
    let positives = of_positives.len() as f64;
    let negatives = (pairs.len() - of_positives.len()) as f64;
    (of_positives.iter().sum::<f64>() - positives * (positives + 1.0) / 2.0)
        / (positives * negatives)
}

/// Returns RMSE, MAE and `R² = 1 - MSE / variance of the truths`.
pub fn regression(pairs: &[(f64, f64)]) -> MetricList {
    let errors = || pairs.iter().map(|(truth, prediction)| truth - prediction);
    let squared = mean(errors().map(|error| error * error));
    let centre = mean(pairs.iter().map(|(truth, _)| *truth));
    let variance = mean(pairs.iter().map(|(truth, _)| (truth - centre).powi(2)));
    vec![
        ("rmse", squared.sqrt()),
        ("mae", mean(errors().map(f64::abs))),
        ("r2", 1.0 - squared / variance),
    ]
}

/// Returns Spearman's correlation, which is Pearson's correlation of the ranks.
pub fn spearman(pairs: &[(f64, f64)]) -> f64 {
    let truths = ranks(pairs.iter().map(|pair| pair.0));
    let predictions = ranks(pairs.iter().map(|pair| pair.1));
    let centre = (pairs.len() + 1) as f64 / 2.0;
    let covariance =
        |a: &[f64], b: &[f64]| mean(a.iter().zip(b).map(|(a, b)| (a - centre) * (b - centre)));
    covariance(&truths, &predictions)
        / (covariance(&truths, &truths) * covariance(&predictions, &predictions)).sqrt()
}
