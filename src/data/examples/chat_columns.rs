//! Detects the columns of chat data: one that holds a whole chat or text, or a prompt and a reply.

use super::mapping::{Mapping, Unassigned};
use crate::params::columns::{CHATS, DOCUMENTS, PROMPTS, REPLIES, fold};

pub const SYSTEMS: [&str; 3] = ["system", "system_prompt", "系统"];
/// The columns whose text follows an instruction in the user's turn.
const INPUTS: [&str; 3] = ["input", "context", "输入"];

/// Takes the columns that are read along with a prompt, and returns the one that is appended to it.
pub fn take_companions(
    prompt: Option<&str>,
    columns: &mut Unassigned,
) -> Option<(&'static str, String)> {
    [&SYSTEMS[..], &["tools"], &["functions"], &["history"]]
        .into_iter()
        .for_each(|names| drop(columns.take(names.iter().copied())));
    Some(("input_column", columns.take(inputs_after(prompt?).iter().copied())?))
}

/// Returns the columns that may be appended to this prompt column.
pub fn inputs_after(prompt: &str) -> &'static [&'static str] {
    if ["instruction", "指令"].contains(&&*fold(prompt)) { &INPUTS } else { &[] }
}

/// Completes `mapping`, which holds the columns that the job gave. Returns `None` if the columns
/// are unclear.
pub fn detect(mut mapping: Mapping, mut columns: Unassigned) -> Option<Mapping> {
    let was_given = mapping.column("text_column").is_some();
    take_companions(None, &mut columns);
    let has_prompt = mapping.column("prompt_text_column").is_some();
    if !has_prompt
        && mapping
            .column("text_column")
            .is_some_and(|given| REPLIES.split(' ').any(|name| name == fold(given)))
    {
        mapping
            .columns
            .extend(columns.take(PROMPTS.split(' ')).map(|prompt| ("prompt_text_column", prompt)));
    }
    if !was_given {
        match (!has_prompt).then(|| columns.take(CHATS.split(' '))).flatten() {
            Some(chat) => mapping.columns.push(("text_column", chat)),
            None => two_sides(&mut mapping, &mut columns, has_prompt)?,
        }
    }
    mapping.columns.extend(take_companions(mapping.column("prompt_text_column"), &mut columns));
    mapping.notes.extend(columns.note_unused().filter(|_| !(was_given && has_prompt)));
    Some(mapping)
}

fn two_sides(mapping: &mut Mapping, columns: &mut Unassigned, has_prompt: bool) -> Option<()> {
    let mut missing = Vec::new();
    for (param, names) in [("prompt_text_column", PROMPTS), ("text_column", REPLIES)]
        .into_iter()
        .skip(has_prompt.into())
    {
        match columns.take(names.split(' ')) {
            Some(column) => mapping.columns.push((param, column)),
            None => missing.push(param),
        }
    }
    let rest = Some(columns.without_metadata())
        .filter(|rest| !rest.is_empty())
        .unwrap_or(columns.0.clone());
    match (&missing[..], &rest[..]) {
        ([], _) => {}
        ([_, _], [only]) if DOCUMENTS.split(' ').any(|name| name == fold(only)) => {
            mapping.columns.push(("text_column", columns.take([&**only])?));
        }
        // The sides that have no column take the remaining ones, if exactly enough remain.
        _ if missing.len() == rest.len() => {
            columns.0.retain(|column| !rest.contains(column));
            mapping.take_as_guess(missing.into_iter().zip(rest).collect());
        }
        _ => return None,
    }
    Some(())
}
