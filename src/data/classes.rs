//! Warns of classes that are probably not what the user means.

use std::collections::BTreeMap;

use crate::data::examples::LABEL_SEPARATORS;
use crate::msg;
use crate::params::columns::fold;
use crate::params::{Objective, Task};
use crate::util::i18n::{Message, excerpt, list};

const MAX_GROUPS_NAMED: usize = 5;
/// With fewer classes than this, a small sample may well have one row of each.
const MANY_CLASSES: usize = 5;

/// Returns the warnings about a target's classes. Each class comes with its count in training.
pub fn warnings<'a>(task: Task, classes: impl Iterator<Item = (&'a str, usize)>) -> Vec<Message> {
    let mut spellings = BTreeMap::<String, Vec<&str>>::new();
    let (mut trained, mut rows) = (0, 0);
    for (class, count) in classes {
        spellings.entry(normalized(class)).or_default().push(class);
        trained += usize::from(count > 0);
        rows += count;
    }
    let quoted = |class: &&str| format!("“{}”", excerpt(class));
    let alike = spellings.values().filter(|group| group.len() > 1).take(MAX_GROUPS_NAMED);
    let alike =
        list(alike.map(|group| {
            Vec::from_iter(group.iter().take(MAX_GROUPS_NAMED).map(quoted)).join(" / ")
        }));
    let labels_rows =
        ![Objective::TokenTags, Objective::Detection].contains(&task.spec().objective);
    let is_sparse = labels_rows && trained >= MANY_CLASSES && 3 * trained >= 2 * rows;
    let sparse = is_sparse.then(|| msg!("classes-as-many-as-rows", classes = trained, rows = rows));
    let alike = (!alike.is_empty()).then(|| msg!("classes-spelt-alike", classes = alike));
    let is_combination = |class: &&&str| {
        class.contains(LABEL_SEPARATORS)
            && class.split(LABEL_SEPARATORS).any(|part| spellings.contains_key(&normalized(part)))
    };
    let combined = spellings.values().flatten().find(is_combination);
    let combined = combined
        .filter(|_| task == Task::TextClassification)
        .map(|class| msg!("classes-combined", class = excerpt(class)));
    [alike, sparse, combined].into_iter().flatten().collect()
}

/// Folds a class's case and width, and the separators between its words. A leading or trailing
/// hyphen is kept, since it tells `-1` from `1` and `A-` from `A`.
fn normalized(class: &str) -> String {
    let folded = fold(class);
    let words = folded.split(|sign: char| sign.is_whitespace() || sign == '_');
    let spaced = Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ");
    if spaced.starts_with('-') || spaced.ends_with('-') { spaced } else { spaced.replace('-', " ") }
}
