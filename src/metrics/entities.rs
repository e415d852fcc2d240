//! Extracts entities from tagged words, and scores them as seqeval does.

use std::ops::Range;

use super::{MetricList, f1, ratio};

#[derive(PartialEq)]
pub struct Entity<'a> {
    pub kind: &'a str,
    pub words: Range<usize>,
}

/// Extracts entities as leniently as seqeval does: an `I-` that continues nothing begins one. A tag
/// with no prefix, such as a part of speech, is an entity of one word.
pub fn entities(tags: &[String]) -> Vec<Entity<'_>> {
    let mut found = Vec::<Entity>::new();
    let mut is_open = false;
    for (at, tag) in tags.iter().enumerate() {
        let prefixed = tag
            .split_once('-')
            .filter(|(prefix, _)| prefix.len() == 1 && "BIESLUM".contains(prefix));
        let (prefix, kind) = prefixed.unwrap_or(if ["B", "I"].contains(&tag.as_str()) {
            (tag, "")
        } else {
            ("S", tag)
        });
        match found
            .last_mut()
            .filter(|last| is_open && last.kind == kind && "IELM".contains(prefix))
        {
            Some(last) => last.words.end = at + 1,
            None => found.extend((tag != "O").then_some(Entity { kind, words: at..at + 1 })),
        }
        is_open = "BIM".contains(prefix);
    }
    found
}

/// Returns entity-level precision, recall and F1. Each pair is a row's true and predicted tags.
pub fn tagging(pairs: &[(Vec<String>, Vec<String>)]) -> MetricList {
    let mut shared = 0;
    let mut predicted_count = 0;
    let mut true_count = 0;
    for (truth, prediction) in pairs {
        let truth = entities(truth);
        let prediction = entities(prediction);
        shared += prediction.iter().filter(|entity| truth.contains(entity)).count();
        predicted_count += prediction.len();
        true_count += truth.len();
    }
    vec![
        ("precision", ratio(shared, predicted_count)),
        ("recall", ratio(shared, true_count)),
        ("f1", f1(shared, predicted_count, true_count)),
    ]
}

/// Lists the entities for a reader, as in `Ada Lovelace (person); London (place)`.
pub fn describe(words: &[String], tags: &[String]) -> String {
    Vec::from_iter(
        entities(tags)
            .into_iter()
            .map(|entity| format!("{} ({})", super::joined(&words[entity.words]), entity.kind)),
    )
    .join("; ")
}
