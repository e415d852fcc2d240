//! Computes corpus BLEU (Papineni et al., 2002) as sacreBLEU does at its defaults, on a scale of 0 to 1.

use std::sync::LazyLock;

use regex::Regex;

use super::overlap::{has_ideographs, shared_ngrams};

const MAX_ORDER: usize = 4;

/// These replacements separate punctuation in mteval-v13a's tokenization, in this order.
static PUNCTUATION: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    let rules = [
        (r"([[:punct:]--[',.-]])", " $1 "),
        (r"([^0-9])([.,])", "$1 $2 "),
        (r"([.,])([^0-9])", " $1 $2"),
        (r"([0-9])(-)", "$1 $2 "),
    ];
    rules.map(|(pattern, spaced)| (Regex::new(pattern).expect("a valid pattern"), spaced))
});

/// Whether sacreBLEU's `zh` tokenizer makes the character a token of its own.
fn stands_alone(c: char) -> bool {
    matches!(
        u32::from(c),
        0x2001..=0x2a6d | 0x2e80..=0x2fdf | 0x2ff0..=0x303f | 0x3100..=0x312f | 0x31a0..=0x31ef
            | 0x3200..=0x4db5 | 0x4e00..=0x9fbb | 0xf900..=0xfa2d | 0xfa30..=0xfa6a | 0xfa70..=0xfad9
            | 0xfe10..=0xfe1f | 0xfe30..=0xfe4f | 0xff00..=0xffef
    )
}

/// Returns the text with white space between its tokens, by the `zh` or the `13a` tokenizer.
fn spaced(text: &str, is_chinese: bool) -> String {
    let text = if is_chinese {
        let spaced = |c| if stands_alone(c) { format!(" {c} ") } else { c.to_string() };
        text.trim().chars().map(spaced).collect()
    } else {
        let plain = [
            ("<skipped>", ""),
            ("-\n", ""),
            ("&quot;", "\""),
            ("&amp;", "&"),
            ("&lt;", "<"),
            ("&gt;", ">"),
        ];
        let text = plain
            .iter()
            .fold(text.trim_end().to_owned(), |text, (from, to)| text.replace(from, to));
        format!(" {text} ")
    };
    PUNCTUATION
        .iter()
        .fold(text, |text, (pattern, spaced)| pattern.replace_all(&text, *spaced).into())
}

/// Scores pairs of a reference and a prediction. If any reference has Chinese, the `zh` tokenizer is used.
pub fn bleu(pairs: &[(&str, &str)]) -> f64 {
    let is_chinese = pairs.iter().any(|(truth, _)| has_ideographs(truth));
    let mut matches = [0; MAX_ORDER];
    let mut totals = [0; MAX_ORDER];
    let mut true_length = 0;
    for (truth, prediction) in pairs {
        let texts = [truth, prediction].map(|text| spaced(text, is_chinese));
        let [truth, prediction] =
            texts.each_ref().map(|text| Vec::from_iter(text.split_whitespace()));
        true_length += truth.len();
        for order in 0..MAX_ORDER {
            matches[order] += shared_ngrams(&truth, &prediction, order + 1);
            totals[order] += prediction.windows(order + 1).len();
        }
    }
    if matches[0] == 0 || totals.contains(&0) {
        return 0.0;
    }
    // Each order without a match counts as half the match of the last such order.
    let mut smoothed = 1.0;
    let log_precision = |(matches, total): (usize, usize)| {
        smoothed /= if matches == 0 { 2.0 } else { 1.0 };
        (if matches == 0 { smoothed } else { matches as f64 } / total as f64).ln()
    };
    let mean = matches.into_iter().zip(totals).map(log_precision).sum::<f64>() / MAX_ORDER as f64;
    let brevity = (1.0 - true_length as f64 / totals[0] as f64).min(0.0);
    (mean + brevity).exp()
}
