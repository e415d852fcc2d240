//! Builds a chat's loss mask, by finding its replies among its tokens.
//!
//! The replies are found from the chat's structure. Searching the text for markers would be fooled
//! by a user who quotes one.

use std::ops::Range;

use super::{ChatTokenizer, Tokenized, failed};
use crate::data::{Chat, Role, Turn};
use crate::msg;
use crate::util::i18n::{Message, excerpt};

/// These private-use characters replace a reply. They differ in their first and their last byte.
const PLACEHOLDERS: [&str; 2] = ["\u{e000}", "\u{f0001}"];

/// Tokenizes a chat. The targets are each reply and its end-of-turn token.
pub fn chat(tokenizer: &ChatTokenizer, chat: &Chat) -> Result<Tokenized, Message> {
    let chat = tokenizer.template.adapt(chat);
    let text = tokenizer.template.render(&chat.turns, &chat.tools, false)?;
    // Earlier replies may lose their reasoning by design, but the last is what the row is for.
    let last_reply = chat.turns.iter().rfind(|turn| turn.is_reply());
    if let Some(lost) = last_reply
        .and_then(|turn| turn.content.lines().map(str::trim).find(|line| is_lost(line, &text)))
    {
        return Err(msg!("template-drops-reply", text = excerpt(lost)));
    }
    let encoding = tokenizer.inner.encode(text.as_str(), false).map_err(failed)?;
    let ids = encoding.get_ids();
    let offsets = encoding.get_offsets();

    let mut spans = Vec::new();
    for index in (0..chat.turns.len()).filter(|&index| chat.turns[index].is_reply()) {
        let Some(reply) = reply_bytes(tokenizer, &chat, index, &text)? else { continue };
        let start = offsets.partition_point(|&(_, end)| end <= reply.start);
        let end = offsets.partition_point(|&(start, _)| start < reply.end);
        let is_blank = |at: usize| {
            text.get(offsets[at].0..offsets[at].1).is_some_and(|token| token.trim().is_empty())
        };
        let closing = (end..ids.len())
            .find(|&at| !is_blank(at))
            .filter(|&at| tokenizer.special_ids.contains(&ids[at]));
        spans.push(start as u32..closing.map_or(end, |at| at + 1) as u32);
    }
    Ok(Tokenized::new(ids.to_vec(), spans))
}

/// Returns whether the template dropped a line of a reply. Templates may rewrite the tags around
/// reasoning, so only the text between tags counts.
fn is_lost(line: &str, rendered: &str) -> bool {
    line.split("<think>")
        .flat_map(|part| part.split("</think>"))
        .any(|part| !rendered.contains(part.trim()))
}

/// Returns a reply's byte range in the rendered chat, which is the part that changes when the reply
/// is swapped for a placeholder.
fn reply_bytes(
    tokenizer: &ChatTokenizer,
    chat: &Chat,
    index: usize,
    text: &str,
) -> Result<Option<Range<usize>>, Message> {
    let mut turns = chat.turns.clone();
    let placeholder = PLACEHOLDERS[usize::from(turns[index].content.contains(PLACEHOLDERS[0]))];
    turns[index] = Turn::new(Role::Assistant, placeholder);
    let swapped = tokenizer.template.render(&turns, &chat.tools, false)?;

    let start = shared_bytes(text.chars(), swapped.chars());
    let end =
        text.len() - shared_bytes(text[start..].chars().rev(), swapped[start..].chars().rev());
    if start == end {
        return Ok(None);
    }
    // What a template puts between its generation prompt and the reply, such as Qwen3's empty
    // thinking block, the model has to write too. A template may be unable to render a chat that
    // opens with the reply.
    let prompt = tokenizer.template.render(&turns[..index], &chat.tools, true).ok();
    let prompt = prompt.filter(|prompt| {
        tokenizer.template.has_generation_prompt && text[..start].starts_with(prompt)
    });
    Ok(Some(prompt.map_or(start, |prompt| prompt.len())..end))
}

fn shared_bytes(left: impl Iterator<Item = char>, right: impl Iterator<Item = char>) -> usize {
    left.zip(right).take_while(|(a, b)| a == b).map(|(shared, _)| shared.len_utf8()).sum()
}
