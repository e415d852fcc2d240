//! Fits names, values and batches to the limits of MLflow's tracking server, which refuses a whole
//! batch for one entry that breaks them.

use std::sync::LazyLock;

use nibble::io::files;
use regex::Regex;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub const METRICS_PER_BATCH: usize = 1000;
/// The limit on tags is the same.
pub const PARAMETERS_PER_BATCH: usize = 100;
/// MLflow documents 1 MB for a request. The other half is left for indentation and the envelope.
const BYTES_PER_BATCH: usize = 500_000;
const NAME_LENGTH: usize = 250;
const VALUE_LENGTH: usize = 6000;
/// A name that is too long keeps this many of its last characters, which say what was measured.
const KEPT_TAIL: usize = 40;

/// Matches what a name may not hold between its slashes. The server allows Python's `\w`, which has
/// no combining marks, and knows only the letters of its own version of Unicode, 13 in Python 3.10.
static FORBIDDEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[^\p{L}\p{N}_. -]|\P{age:13.0}").expect("a valid pattern"));

/// Returns a metric's name as the server takes it. An altered part ends in a hash of the original,
/// so that two metrics never merge.
pub fn metric_name(name: &str) -> String {
    let mark =
        |original: &str| format!("-{}", &files::hex(Sha256::new().chain_update(original))[..6]);
    let parts = name.split('/').map(|part| {
        let allowed = FORBIDDEN.replace_all(part, "_").into_owned();
        // A name must also be a normalized path, even on a server that runs on Windows.
        let is_path_segment = !part.is_empty() && !part.ends_with(['.', ' ']);
        if allowed == part && is_path_segment { allowed } else { allowed + mark(part).as_str() }
    });
    let fitted = Vec::from_iter(parts).join("/");
    let length = fitted.chars().count();
    if length <= NAME_LENGTH {
        return fitted;
    }
    let middle = mark(name);
    let head: String = fitted.chars().take(NAME_LENGTH - KEPT_TAIL - middle.len()).collect();
    let tail: String = fitted.chars().skip(length - KEPT_TAIL).collect();
    format!("{head}{middle}{tail}")
}

/// Shortens a parameter's value if it is too long, and then ends it with an ellipsis.
pub fn parameter_value(text: String) -> String {
    if text.chars().count() <= VALUE_LENGTH {
        return text;
    }
    text.chars().take(VALUE_LENGTH - 1).chain(['…']).collect()
}

/// Groups entries, in order, into batches of at most `count` entries that each fit one request.
pub fn batches(
    entries: impl IntoIterator<Item = Value>,
    count: usize,
) -> impl Iterator<Item = Vec<Value>> {
    let mut entries = entries.into_iter().map(|entry| (entry.to_string().len(), entry)).peekable();
    std::iter::from_fn(move || {
        let (mut bytes, first) = entries.next()?;
        let mut batch = vec![first];
        while batch.len() < count
            && let Some((size, entry)) =
                entries.next_if(|(size, _)| bytes + *size <= BYTES_PER_BATCH)
        {
            bytes += size;
            batch.push(entry);
        }
        Some(batch)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_altered_only_where_the_server_would_refuse_it() {
        for name in ["train/loss", "eval/exact_match", "eval/验证 集-é.v2/loss"] {
            assert_eq!(metric_name(name), name);
        }
        for (name, expected) in [
            ("eval/sums#2/loss", "eval/sums_2-af9072/loss"),
            ("eval/sums?2/loss", "eval/sums_2-dd0315/loss"),
            ("eval/e\u{301}/loss", "eval/e_-bf1276/loss"),
            ("eval/\u{31350}/loss", "eval/_-4c83e0/loss"),
            ("eval/../loss", "eval/..-5ec1f7/loss"),
            ("eval//loss", "eval/-e3b0c4/loss"),
        ] {
            assert_eq!(metric_name(name), expected);
        }
        let long = |middle: char| {
            let half = "长".repeat(220);
            metric_name(&format!("eval/{half}{middle}{half}/loss"))
        };
        assert_eq!(long('a').chars().count(), 250);
        assert!(long('a').ends_with("长/loss") && long('a') != long('b'));
    }

    #[test]
    fn a_batch_is_limited_by_count_and_by_size() {
        let sizes = |entry: Value, entries: usize| {
            Vec::from_iter(batches(vec![entry; entries], 100).map(|batch| batch.len()))
        };
        assert_eq!(sizes(1.into(), 201), [100, 100, 1]);
        assert_eq!(sizes("长".repeat(6000).into(), 30), [27, 3]);
        assert!(sizes(1.into(), 0).is_empty());
    }
}
