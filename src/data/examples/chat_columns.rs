//! Detects the columns of chat data: one that holds a whole chat or text, or a prompt and a reply.

use super::mapping::{Mapping, Unassigned};
use crate::params::ReaderVersion;
use crate::params::columns::{CHATS, DOCUMENTS, PROMPTS, REPLIES, fold};

pub const SYSTEMS: [&str; 3] = ["system", "system_prompt", "系统"];
/// The columns whose text follows an instruction in the user's turn.
const INPUTS: [&str; 3] = ["input", "context", "输入"];
/// A column holds questions or answers if its name ends in one of these nouns, as `标准问题` and
/// `user_question` do, or in one of them and then one of `TEXT_NOUNS`, as `回答内容` does.
const QUESTIONS: &str = "问题 问 问句 问法 問題 問 question questions query prompt";
const ANSWERS: &str =
    "答案 答 回复 答复 回覆 答覆 解决方案 解决方法 解决办法 answer answers response reply";
const TEXT_NOUNS: &str = "内容 內容 描述 文本 正文 详情 标题 话术 text content body";

fn is_named_for(column: &str, nouns: &str) -> bool {
    let name = fold(column);
    // A form's header may carry a remark, as `问题（必填）` does.
    let name = name.split('(').next().unwrap_or_default().trim_matches(['*', ' ', ':']);
    let stem = TEXT_NOUNS.split(' ').find_map(|noun| name.strip_suffix(noun)).unwrap_or(name);
    let stem = stem.trim_end_matches([' ', '_', '-']);
    let is_flag = name.contains("是否") || name.starts_with("is_") || name.starts_with("has_");
    !is_flag && nouns.split(' ').any(|noun| stem.ends_with(noun))
}

/// Takes the first column that is named for these nouns. An FAQ's `标准问题` (standard question) wins
/// over its paraphrases.
fn take_named(columns: &mut Unassigned, nouns: &str) -> Option<String> {
    let named = columns.0.iter().enumerate().filter(|(_, column)| is_named_for(column, nouns));
    let (at, _) = named.min_by_key(|(_, column)| !column.starts_with("标准"))?;
    Some(columns.0.remove(at))
}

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
    if mapping.reader_version != ReaderVersion::V1
        && mapping.column("prompt_text_column").is_none()
        && mapping.column("text_column").is_some_and(|given| is_named_for(given, ANSWERS))
    {
        let prompt =
            columns.take(PROMPTS.split(' ')).or_else(|| take_named(&mut columns, QUESTIONS));
        mapping.columns.extend(prompt.map(|prompt| ("prompt_text_column", prompt)));
    }
    if !was_given {
        match (!has_prompt).then(|| columns.take(CHATS.split(' '))).flatten() {
            Some(chat) => mapping.columns.push(("text_column", chat)),
            None => two_sides(&mut mapping, &mut columns, has_prompt)?,
        }
    }
    mapping.columns.extend(take_companions(mapping.column("prompt_text_column"), &mut columns));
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
    if mapping.reader_version != ReaderVersion::V1 {
        // One such name alone proves little, so both sides must be found.
        let mut left = columns.clone();
        let take = |&param: &&'static str| {
            let nouns = if param == "text_column" { ANSWERS } else { QUESTIONS };
            Some((param, take_named(&mut left, nouns)?))
        };
        if let Some(found) = missing.iter().map(take).collect::<Option<Vec<_>>>() {
            mapping.columns.extend(found);
            *columns = left;
            return Some(());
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
