//! Finds the parts of a chat that its template leaves out.

use std::collections::HashSet;

use serde_json::Value;

use super::Remark;
use super::marks::Marks;
use super::template::{ChatTemplate, reasoning_of};
use crate::data::{Chat, Role, Turn};
use crate::msg;
use crate::params::ReaderVersion;
use crate::util::i18n::{Message, excerpt};

/// Returns a remark for each kind of part that `text`, the rendered chat, lacks. The row is refused
/// if it lacks what the row is for, which is the last reply or a tool call.
pub fn left_out(template: &ChatTemplate, chat: &Chat, text: &str) -> Result<Vec<Remark>, Message> {
    let is_version_1 = template.version() == ReaderVersion::V1;
    let last_reply = chat.turns.iter().rfind(|turn| turn.is_reply());
    let essential = last_reply.filter(|turn| turn.tool_calls.is_empty() || is_version_1);
    if let Some(lost) = essential.and_then(|turn| first_lost_line(&turn.content, text)) {
        return Err(msg!("template-drops-reply", text = excerpt(lost)));
    }
    if is_plain(chat) && has_in_order(text, chat.turns.iter().map(|turn| turn.content.trim())) {
        return Ok(Vec::new());
    }
    let marks = Marks::unlike(text);
    let (marked, parts) = mark_parts(chat, &marks);
    let rendered = template.render(&marked.turns, &marked.tools, false)?;
    let found = HashSet::<usize>::from_iter(marks.split(&rendered).1);
    let mut remarks = Vec::new();
    for (_, part) in parts.into_iter().enumerate().filter(|(number, _)| !found.contains(number)) {
        match part {
            Part::Text(remark) => remarks.push(remark),
            Part::Call(_) if is_version_1 => remarks.push(Remark::ReplyLeftOut),
            Part::Call(name) => return Err(msg!("template-drops-call", name = excerpt(&name))),
        }
    }
    Ok(remarks)
}

fn is_plain(chat: &Chat) -> bool {
    let is_plain = |turn: &Turn| {
        turn.role != Role::Tool && turn.tool_calls.is_empty() && reasoning_of(turn).is_none()
    };
    chat.tools.is_empty() && chat.turns.iter().all(is_plain)
}

fn has_in_order<'a>(text: &str, mut parts: impl Iterator<Item = &'a str>) -> bool {
    parts.try_fold(text, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

/// Returns the first line of a reply that the template dropped. Templates may rewrite the tags
/// around reasoning, so only the text between tags counts.
fn first_lost_line<'a>(reply: &'a str, text: &str) -> Option<&'a str> {
    // Each search starts at the last match, so that a long reply costs one pass over the text.
    let mut from = 0;
    let mut is_kept = |part: &str| {
        let found = text[from..].find(part).map(|at| from + at).or_else(|| text.find(part));
        found.inspect(|&at| from = at).is_some()
    };
    reply.lines().map(str::trim).find(|line| {
        let mut parts = line.split("<think>").flat_map(|part| part.split("</think>"));
        !parts.all(|part| is_kept(part.trim()))
    })
}

enum Part {
    /// This is a text, with the remark to make if it is left out.
    Text(Remark),
    /// This is a tool call, with the name of its function.
    Call(String),
}

/// Adds a numbered mark to each part of a chat, and lists the parts by their numbers.
fn mark_parts(chat: &Chat, marks: &Marks) -> (Chat, Vec<Part>) {
    let mut parts = Vec::new();
    let mut mark = |part: Part| {
        parts.push(part);
        marks.numbered(parts.len() - 1)
    };
    let mut chat = chat.clone();
    let last_reply = chat.turns.iter().rposition(Turn::is_reply);
    for (at, turn) in chat.turns.iter_mut().enumerate() {
        let for_reasoning = match Some(at) == last_reply {
            true => Remark::ReasoningLeftOut,
            false => Remark::EarlierReasoningLeftOut,
        };
        let for_content = match turn.role {
            Role::System => Remark::SystemLeftOut,
            Role::User => Remark::UserLeftOut,
            Role::Assistant => Remark::ReplyLeftOut,
            Role::Tool => Remark::ResultLeftOut,
        };
        if !turn.content.trim().is_empty() {
            let end = Marks::place_in(&turn.content);
            turn.content.insert_str(end, &mark(Part::Text(for_content)));
        }
        if let Some((reasoning, _)) = turn.content.split_once("</think>")
            && turn.role == Role::Assistant
            && !["", "<think>"].contains(&reasoning.trim())
        {
            let end = reasoning.trim_end().len();
            turn.content.insert_str(end, &mark(Part::Text(for_reasoning)));
        }
        if let Some(reasoning) = reasoning_of(turn) {
            let marked = format!("{reasoning}{}", mark(Part::Text(for_reasoning)));
            turn.extras["reasoning_content"] = marked.into();
        }
        for call in &mut turn.tool_calls {
            let name = call["function"]["name"].as_str().unwrap_or_default().to_owned();
            call["function"]["arguments"] = serde_json::json!({"x": mark(Part::Call(name))});
        }
    }
    for tool in &mut chat.tools {
        let has_function = tool.get("function").is_some();
        let function = if has_function { &mut tool["function"] } else { tool };
        if let Some(Value::String(name)) = function.get_mut("name") {
            name.push_str(&mark(Part::Text(Remark::ToolsLeftOut)));
        }
    }
    (chat, parts)
}
