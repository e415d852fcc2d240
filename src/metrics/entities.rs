//! Entities in tagged words.

use std::ops::Range;

use super::{Figures, f1, share};

#[derive(PartialEq)]
pub struct Entity<'a> {
    pub kind: &'a str,
    pub words: Range<usize>,
}

/// As leniently as seqeval reads them: an `I-` that continues nothing begins one. A tag with no prefix, such as a part
/// of speech, is an entity of one word.
pub fn entities(tags: &[String]) -> Vec<Entity<'_>> {
    let (mut found, mut is_open) = (Vec::<Entity>::new(), false);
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

/// Each pair is a row's true tags and its predicted ones.
pub fn tagging(pairs: &[(Vec<String>, Vec<String>)]) -> Figures {
    let (mut shared, mut guessed, mut true_count) = (0, 0, 0);
    for (truth, guess) in pairs {
        let (truth, guess) = (entities(truth), entities(guess));
        shared += guess.iter().filter(|entity| truth.contains(entity)).count();
        (guessed, true_count) = (guessed + guess.len(), true_count + truth.len());
    }
    vec![
        ("precision", share(shared, guessed)),
        ("recall", share(shared, true_count)),
        ("f1", f1(shared, guessed, true_count)),
    ]
}

/// `Ada Lovelace (person); London (place)`
pub fn describe(words: &[String], tags: &[String]) -> String {
    Vec::from_iter(
        entities(tags)
            .into_iter()
            .map(|entity| format!("{} ({})", super::joined(&words[entity.words]), entity.kind)),
    )
    .join("; ")
}
