//! Computes the metrics of multi-label classification. Each pair is a row's true labels and then its
//! predicted ones, both sorted and without repeats.

use std::collections::BTreeMap;

use super::{MetricList, f1, mean, ratio};
use crate::protocol::LabelScore;

type Pair<'a> = (&'a [String], Vec<String>);

#[derive(Clone, Copy, Default)]
struct Counts {
    correct: usize,
    predicted: usize,
    actual: usize,
}

/// Counts each label that occurs among the truths or the predictions.
fn counts<'a>(pairs: &'a [Pair]) -> BTreeMap<&'a String, Counts> {
    let mut counts = BTreeMap::<_, Counts>::new();
    for (truth, prediction) in pairs {
        truth.iter().for_each(|label| counts.entry(label).or_default().actual += 1);
        for label in prediction {
            let own = counts.entry(label).or_default();
            own.predicted += 1;
            own.correct += usize::from(truth.binary_search(label).is_ok());
        }
    }
    counts
}

/// Returns micro F1, macro F1, and the share of rows whose labels are exactly right.
pub fn multi_label(pairs: &[Pair]) -> MetricList {
    let counts = counts(pairs);
    let total = |part: fn(&Counts) -> usize| counts.values().map(part).sum();
    let each_f1 = counts.values().map(|own| f1(own.correct, own.predicted, own.actual));
    vec![
        (
            "micro_f1",
            f1(total(|own| own.correct), total(|own| own.predicted), total(|own| own.actual)),
        ),
        ("macro_f1", mean(each_f1)),
        (
            "exact_match",
            mean(pairs.iter().map(|(truth, prediction)| f64::from(truth == prediction))),
        ),
    ]
}

/// Scores each label by itself. The most frequent comes first.
pub fn label_scores(pairs: &[Pair]) -> Vec<LabelScore> {
    let score = |(label, Counts { correct, predicted, actual }): (&String, Counts)| LabelScore {
        label: label.clone(),
        rows: actual,
        precision: ratio(correct, predicted),
        recall: ratio(correct, actual),
        f1: f1(correct, predicted, actual),
    };
    let mut scores = Vec::from_iter(counts(pairs).into_iter().map(score));
    scores.sort_by_key(|score| std::cmp::Reverse(score.rows));
    scores
}
