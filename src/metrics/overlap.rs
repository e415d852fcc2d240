//! Computes ROUGE and SQuAD's metrics. Each Chinese or Japanese character counts as a word.

use std::collections::HashMap;

use super::{MetricList, f1};

fn is_ideograph(c: char) -> bool {
    matches!(
        c,
        '\u{3040}'..='\u{30ff}'
            | '\u{3400}'..='\u{9fff}'
            | '\u{f900}'..='\u{faff}'
            | '\u{20000}'..='\u{3ffff}'
    )
}

pub fn has_ideographs(text: &str) -> bool {
    text.chars().any(is_ideograph)
}

/// Splits a text into runs of letters and digits. Each ideograph and each sign stands alone.
pub fn words(text: &str) -> Vec<&str> {
    let joins = |c: char| c.is_alphanumeric() && !is_ideograph(c);
    let mut words = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let (word, after) = rest.split_at(if joins(first) {
            rest.find(|c| !joins(c)).unwrap_or(rest.len())
        } else {
            first.len_utf8()
        });
        words.push(word);
        rest = after.trim_start();
    }
    words
}

/// Joins words with spaces, except beside an ideograph.
pub fn joined(words: &[String]) -> String {
    words.iter().fold(String::new(), |text, word| {
        let is_close =
            text.chars().next_back().is_none_or(is_ideograph) || word.starts_with(is_ideograph);
        text + if is_close { "" } else { " " } + word
    })
}

/// Returns the F1 of the n-grams of `size` words that two texts share.
fn ngram_f1<'t>(a: &[&'t str], b: &[&'t str], size: usize) -> f64 {
    f1(shared_ngrams(a, b, size), a.windows(size).len(), b.windows(size).len())
}

/// Counts the n-grams that two texts share, each as often as the text with fewer of it has it.
pub(super) fn shared_ngrams<'t>(a: &[&'t str], b: &[&'t str], size: usize) -> usize {
    let mut unmatched = HashMap::<_, usize>::new();
    a.windows(size).for_each(|gram| *unmatched.entry(gram).or_default() += 1);
    let matches = b.windows(size).filter_map(|gram| {
        unmatched.get_mut(gram).filter(|left| **left > 0).map(|left| *left -= 1)
    });
    matches.count()
}

/// Returns the length of the longest common subsequence.
fn lcs_length(a: &[&str], b: &[&str]) -> usize {
    let mut lengths = vec![0; b.len() + 1];
    for word in a {
        let mut diagonal = 0;
        for at in 0..b.len() {
            let best = if *word == b[at] { diagonal + 1 } else { lengths[at + 1].max(lengths[at]) };
            diagonal = std::mem::replace(&mut lengths[at + 1], best);
        }
    }
    lengths[b.len()]
}

/// Returns the F-measures of ROUGE-1, ROUGE-2 and ROUGE-L, with no stemming.
///
/// rouge-score reads only ASCII letters and digits. So does this, unless that would lose Chinese, or most of
/// a reference's letters.
pub fn rouge(truth: &str, prediction: &str) -> MetricList {
    let (ascii, others): (Vec<_>, Vec<_>) =
        truth.chars().filter(|c| c.is_alphabetic()).partition(char::is_ascii);
    let is_ascii =
        !has_ideographs(truth) && !has_ideographs(prediction) && ascii.len() >= others.len();
    let texts = [truth, prediction]
        .map(|text| text.to_lowercase().replace(|c: char| is_ascii && !c.is_ascii(), " "));
    let [a, b] = texts.each_ref().map(|text| {
        Vec::from_iter(
            words(text).into_iter().filter(|word| word.starts_with(char::is_alphanumeric)),
        )
    });
    vec![
        ("rouge_1", ngram_f1(&a, &b, 1)),
        ("rouge_2", ngram_f1(&a, &b, 2)),
        ("rouge_l", f1(lcs_length(&a, &b), a.len(), b.len())),
    ]
}

/// Returns exact match and F1 against the best of the true answers. If there is none, the right
/// answer is an empty one.
pub fn squad(truths: &[String], prediction: &str) -> MetricList {
    let plain = |text: &str| {
        text.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !c.is_whitespace(), "")
    };
    fn meaningful(text: &str) -> Vec<&str> {
        words(text).into_iter().filter(|word| !["a", "an", "the"].contains(word)).collect()
    }
    let prediction = plain(prediction);
    let mut truths = Vec::from_iter(truths.iter().map(|truth| plain(truth)));
    truths.extend(truths.is_empty().then(String::new));
    let prediction = meaningful(&prediction);
    let truths = Vec::from_iter(truths.iter().map(|truth| meaningful(truth)));
    let exact = f64::from(truths.contains(&prediction));
    vec![
        ("exact_match", exact),
        ("f1", truths.iter().map(|truth| ngram_f1(truth, &prediction, 1)).fold(exact, f64::max)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rouge_splits_at_accents_as_rouge_score_does_and_still_reads_other_scripts() {
        let rouge_l = |truth, prediction| rouge(truth, prediction)[2].1;
        assert_eq!(rouge_l("naïve café", "na ve caf"), 1.0);
        assert_eq!(rouge_l("это кошка", "это собака"), 0.5);
        assert_eq!(rouge_l("3", "答案 3"), 0.5);
        assert_eq!(rouge_l("GPU 很快", "GPU 很慢"), 2.0 / 3.0);
    }
}
