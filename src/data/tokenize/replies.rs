//! Finds each reply in a rendered chat.
//!
//! A reply is the part of the text that changes when the reply is swapped for a placeholder.
//! Searching the text for the template's markers would be fooled by a user who quotes one.
//!
//! Swapping one reply at a time is quadratic in the number of turns. So a longer chat gets a mark
//! at the end of each user's and tool's turn, which cuts the text into segments. One rendering then
//! swaps a reply in every segment.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::{Value, json};

use super::Remark;
use super::marks::Marks;
use super::template::ChatTemplate;
use super::template::probe::{self, shared_bytes, shared_start};
use crate::data::{Chat, Role, Turn};
use crate::msg;
use crate::params::ReaderVersion;
use crate::util::i18n::Message;

/// These private-use characters replace a reply. They differ in their first and their last byte.
const PLACEHOLDERS: [&str; 2] = ["\u{e000}", "\u{f0001}"];
/// This replaces a call's arguments. It is ASCII, since a template may escape them as JSON.
const CALL_PLACEHOLDER: &str = "qz0argument0zq";
/// Marks cost two renderings, which they do not save in a chat with this few replies.
const FEW_REPLIES: usize = 2;
/// A row is refused if finding its replies would take more renderings than this.
const MAX_ROUNDS: usize = 256;

/// The text that a template puts around a reply's tool calls.
#[derive(Default)]
pub struct CallFrame {
    /// This leads from the start of the reply to the name of the first function.
    opening: String,
    /// This follows the last argument's value.
    closing: String,
    /// This is the stop token that ends the closing, if one does.
    stop: Option<String>,
    /// Whether the text beside a call is written after the call's result, as in Gemma 4.
    has_text_after_result: bool,
}

impl CallFrame {
    pub fn of(template: &ChatTemplate, stop_tokens: &[String]) -> CallFrame {
        let render = |rest: &[Turn]| {
            let turns = [&[Turn::new(Role::User, probe::QUESTION)], rest].concat();
            template.render(&turns, &[], false).unwrap_or_default()
        };
        let tool_calls = vec![probe::call()["tool_calls"][0].take()];
        let call =
            |text| Turn { tool_calls: tool_calls.clone(), ..Turn::new(Role::Assistant, text) };
        let text = render(&[call("")]);
        let start = shared_start(&text, &render(&[Turn::new(Role::Assistant, probe::ANSWER)]));
        let opening = text[start..].split_once(probe::FUNCTION).map_or("", |(before, _)| before);
        let closing = text.rsplit_once(probe::ARGUMENT).map_or("", |(_, after)| after.trim_end());
        let stops = stop_tokens.iter().filter_map(|stop| Some((closing.find(stop)?, stop.clone())));
        let stop = stops.min().map(|(_, stop)| stop);
        let answered = render(&[call(probe::ANSWER), Turn::new(Role::Tool, probe::RESULT)]);
        let after_result = answered.split_once(probe::RESULT).map_or("", |(_, after)| after);
        CallFrame {
            opening: opening.to_owned(),
            closing: closing.to_owned(),
            stop,
            has_text_after_result: after_result.contains(probe::ANSWER),
        }
    }

    /// Returns the range of `calls` in a text where each has [`CALL_PLACEHOLDER`] as its one argument.
    fn around(&self, text: &str, calls: &[Value]) -> Option<Range<usize>> {
        let name = calls.first()?["function"]["name"].as_str()?;
        let before = &text[..text.find(CALL_PLACEHOLDER)?];
        // A template may shorten the opening of a later call, so only its end is searched for.
        let near =
            &self.opening[self.opening.floor_char_boundary(self.opening.len().saturating_sub(8))..];
        let at_name =
            before.rfind(&format!("{near}{name}")).map_or(before.len(), |at| at + near.len());
        let first =
            at_name - shared_bytes(text[..at_name].chars().rev(), self.opening.chars().rev());
        let last = text.rfind(CALL_PLACEHOLDER)? + CALL_PLACEHOLDER.len();
        // The closing may hold the call's id, so its stop token is the surer sign of its end. A
        // token that comes much later closes another turn.
        let id_length = calls.last()?["id"].as_str().map_or(0, str::len);
        let reach = text.floor_char_boundary(last + self.closing.len() + id_length.max(8));
        let to_stop = self.stop.as_ref().and_then(|stop| text[last..reach].find(stop));
        let length = to_stop.unwrap_or_else(|| shared_start(&text[last..], &self.closing));
        Some(first..last + length)
    }
}

pub struct ReplyFinder<'a> {
    pub template: &'a ChatTemplate,
    pub chat: &'a Chat,
    /// This is the rendered chat.
    pub text: &'a str,
    pub call_frame: &'a dyn Fn() -> &'a CallFrame,
}

/// A chat with marks, and its text cut at them.
struct Segments {
    marks: Marks,
    turns: Vec<Turn>,
    /// Each segment's byte range in the unmarked text.
    ranges: Vec<Range<usize>>,
    /// The turn whose mark comes before each segment but the first.
    marked_turns: Vec<usize>,
}

pub struct Replies {
    /// Each reply's byte range in the text.
    pub ranges: Vec<Range<usize>>,
    pub remarks: Vec<Remark>,
}

impl ReplyFinder<'_> {
    pub fn find(&self) -> Result<Replies, Message> {
        let turns = &self.chat.turns;
        let replies = Vec::from_iter((0..turns.len()).filter(|&at| turns[at].is_reply()));
        // A template may be unable to render a chat that opens with the reply.
        let last_prompt = replies.last().and_then(|&last| self.prompt(&turns[..last]));
        let is_long = replies.len() > FEW_REPLIES && !self.is_version_1();
        let segments = is_long.then(|| self.segments()).flatten();
        let at_once = segments.and_then(|segments| self.find_in(&segments, &replies));
        let mut ranges = match at_once {
            Some(ranges) => ranges,
            None => self.find_one_by_one(&replies)?,
        };
        if let (Some(Some(last)), Some(prompt)) = (ranges.last_mut(), &last_prompt) {
            extend_to_prompt(last, self.text, prompt);
        }
        let prompt_differs = turns.last().is_some_and(Turn::is_reply)
            && last_prompt.is_some_and(|prompt| !self.text.starts_with(&prompt));
        let remarks = [
            prompt_differs.then_some(Remark::PromptDiffers),
            replies
                .iter()
                .any(|&at| self.has_text_after_result(at))
                .then_some(Remark::TextAfterResult),
        ];
        Ok(Replies {
            ranges: ranges.into_iter().flatten().collect(),
            remarks: remarks.into_iter().flatten().collect(),
        })
    }

    fn is_version_1(&self) -> bool {
        self.template.version() == ReaderVersion::V1
    }

    fn render(&self, turns: &[Turn]) -> Result<String, Message> {
        self.template.render(turns, &self.chat.tools, false)
    }

    fn prompt(&self, turns: &[Turn]) -> Option<String> {
        let has_prompt = self.template.has_generation_prompt;
        has_prompt.then(|| self.template.render(turns, &self.chat.tools, true).ok()).flatten()
    }

    /// Returns each reply's range, or `None` for one that the template drops. The last reply's range
    /// is not yet extended to its prompt.
    fn find_one_by_one(&self, replies: &[usize]) -> Result<Vec<Option<Range<usize>>>, Message> {
        if replies.len() > MAX_ROUNDS && !self.is_version_1() {
            return Err(msg!("row-too-many-replies", count = replies.len(), limit = MAX_ROUNDS));
        }
        let find = |at: &usize| {
            let mut turns = self.chat.turns.clone();
            turns[*at] = self.stand_in(*at);
            let mut range = self.changed(*at, self.text, &self.render(&turns)?);
            if let Some(range) = range.as_mut().filter(|_| Some(at) != replies.last())
                && let Some(prompt) = self.prompt(&turns[..*at])
            {
                extend_to_prompt(range, self.text, &prompt);
            }
            Ok(range)
        };
        replies.iter().map(find).collect()
    }

    /// Cuts the text at its marks. Returns `None` if they change what the template does.
    fn segments(&self) -> Option<Segments> {
        let marks = Marks::unlike(self.text);
        let mut turns = self.chat.turns.clone();
        for (at, turn) in turns.iter_mut().enumerate() {
            if matches!(turn.role, Role::User | Role::Tool) && !turn.content.trim().is_empty() {
                turn.content.insert_str(Marks::place_in(&turn.content), &marks.numbered(at));
            }
        }
        let marked = self.render(&turns).ok()?;
        let (pieces, marked_turns) = marks.split(&marked);
        let mut end = 0;
        let ranges = Vec::from_iter(pieces.iter().map(|piece| {
            end += piece.len();
            end - piece.len()..end
        }));
        (pieces.concat() == self.text).then_some(Segments { marks, turns, ranges, marked_turns })
    }

    /// Does the work of [`Self::find_one_by_one`] in as many rounds as a segment has replies. Returns
    /// `None` if a swapped reply does not change exactly one segment.
    fn find_in(&self, segments: &Segments, replies: &[usize]) -> Option<Vec<Option<Range<usize>>>> {
        let mut found = Vec::new();
        let mut prompt_endings = HashMap::new();
        for round in rounds(segments, replies).filter(|rounds| rounds.len() <= MAX_ROUNDS)? {
            let mut turns = segments.turns.clone();
            round.iter().for_each(|&at| turns[at] = self.stand_in(at));
            let swapped = self.render(&turns).ok()?;
            let (pieces, marked_turns) = segments.marks.split(&swapped);
            let own = |segment: usize| &self.text[segments.ranges[segment].clone()];
            if marked_turns != segments.marked_turns {
                return None;
            }
            let changed = Vec::from_iter((0..pieces.len()).filter(|&at| pieces[at] != own(at)));
            if changed.len() != round.len() {
                return None;
            }
            for (at, segment) in round.into_iter().zip(changed) {
                let mut range = self.changed(at, own(segment), pieces[segment])?;
                // What follows a mark in the prompt depends only on the turn that has the mark.
                if segment > 0 && segments.marked_turns[segment - 1] + 1 == at {
                    let Turn { role, content, .. } = &self.chat.turns[at - 1];
                    let key = (*role as u8, &content[Marks::place_in(content)..]);
                    let ending = prompt_endings.entry(key).or_insert_with(|| {
                        let prompt = self.prompt(&last_exchange(&segments.turns[..at]))?;
                        segments.marks.split(&prompt).0.pop().map(str::to_owned)
                    });
                    ending
                        .iter()
                        .for_each(|ending| extend_to_prompt(&mut range, own(segment), ending));
                }
                let offset = segments.ranges[segment].start;
                found.push((at, offset + range.start..offset + range.end));
            }
        }
        found.sort_unstable_by_key(|(at, _)| *at);
        Some(found.into_iter().map(|(_, range)| Some(range)).collect())
    }

    fn placeholder(&self, at: usize) -> &'static str {
        PLACEHOLDERS[usize::from(self.chat.turns[at].content.contains(PLACEHOLDERS[0]))]
    }

    /// Whether the reply's stand-in is still a tool call, as the results that follow it may require.
    fn keeps_calls(&self, at: usize) -> bool {
        !self.chat.turns[at].tool_calls.is_empty() && !self.is_version_1()
    }

    /// Whether a tool's result lies between a reply's calls and its text. The text is then no target.
    fn has_text_after_result(&self, at: usize) -> bool {
        self.keeps_calls(at)
            && !self.chat.turns[at].content.trim().is_empty()
            && self.chat.turns.get(at + 1).is_some_and(|next| next.role == Role::Tool)
            && (self.call_frame)().has_text_after_result
    }

    fn stand_in(&self, at: usize) -> Turn {
        if !self.keeps_calls(at) {
            return Turn::new(Role::Assistant, self.placeholder(at));
        }
        let mut tool_calls = self.chat.turns[at].tool_calls.clone();
        for call in &mut tool_calls {
            call["function"]["arguments"] = json!({"x": CALL_PLACEHOLDER});
        }
        let text = if self.has_text_after_result(at) { &self.chat.turns[at].content } else { "" };
        Turn { tool_calls, ..Turn::new(Role::Assistant, text) }
    }

    /// Returns the range of a reply in `text`, given that text with the reply's stand-in.
    fn changed(&self, at: usize, text: &str, swapped: &str) -> Option<Range<usize>> {
        let mut start = match self.is_version_1() {
            true => shared_bytes(text.chars(), swapped.chars()),
            false => shared_start(text, swapped),
        };
        let mut after = shared_bytes(text[start..].chars().rev(), swapped[start..].chars().rev());
        if self.keeps_calls(at)
            && let Some(calls) =
                (self.call_frame)().around(swapped, &self.chat.turns[at].tool_calls)
        {
            start = start.min(calls.start);
            after = after.min(swapped.len() - calls.end);
        }
        Some(start..text.len() - after).filter(|range| !range.is_empty())
    }
}

/// Groups the replies so that a marked turn lies between any two of a group.
fn rounds(segments: &Segments, replies: &[usize]) -> Option<Vec<Vec<usize>>> {
    let mut is_marked = vec![false; segments.turns.len()];
    for &at in &segments.marked_turns {
        *is_marked.get_mut(at)? = true;
    }
    let mut rounds: Vec<Vec<usize>> = Vec::new();
    let (mut round, mut previous) = (0, 0);
    for &at in replies {
        if is_marked[previous..at].contains(&true) {
            round = 0;
        }
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push(at);
        (round, previous) = (round + 1, at);
    }
    Some(rounds)
}

/// Returns the last user's turn, and the last reply after it with its results. A prompt ends alike
/// for those turns and for all of them, which would be quadratic to render for each reply.
fn last_exchange(turns: &[Turn]) -> Vec<Turn> {
    let user = turns.iter().rposition(|turn| turn.role == Role::User).unwrap_or_default();
    let rest = &turns[user + 1..];
    let reply = rest.iter().rposition(|turn| turn.role == Role::Assistant).unwrap_or_default();
    [&turns[user..=user], &rest[reply..]].concat()
}

/// Starts a reply where its prompt ends. The model has to write whatever a template puts between
/// the two, such as Qwen3's empty thinking block.
fn extend_to_prompt(reply: &mut Range<usize>, text: &str, prompt: &str) {
    if text[..reply.start].starts_with(prompt) {
        reply.start = prompt.len();
    }
}
