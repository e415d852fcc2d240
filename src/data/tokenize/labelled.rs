//! The rows of the tasks that have a label, each cut to `max_length` in its own way.

use std::cell::Cell;
use std::ops::Range;

use serde_json::Value;

use super::{Answers, ChatTokenizer, Tokenized, Truth, failed, masks};
use crate::data::{Chat, Fields};
use crate::msg;
use crate::params::{Task, Truncation};
use crate::util::i18n::Message;

/// How many tokens of a long context one window shares with the next.
const OVERLAP: usize = 128;

/// In tokens. All windows of one go through the model at once.
const LONGEST_CONTEXT: usize = 8192;

/// What a job asks of its rows.
pub struct Shaping {
    pub task: Task,
    pub max_length: usize,
    pub truncation: Truncation,
}

struct RowEncoder<'a> {
    tokenizer: &'a ChatTokenizer,
    fields: &'a Fields,
    was_cut: Cell<bool>,
}

pub fn encode(tokenizer: &ChatTokenizer, fields: &Fields) -> Result<Tokenized, Message> {
    let encoder = RowEncoder { tokenizer, fields, was_cut: Cell::new(false) };
    let (sequences, truth, shown) = match tokenizer.shaping.task {
        task if task.is_preference() => encoder.preference()?,
        Task::TokenClassification => encoder.tagged()?,
        Task::ExtractiveQa => encoder.windows()?,
        Task::Seq2seq => {
            let texts = encoder.texts(&["source", "target"]);
            let truth =
                texts.get(1).map_or(Truth::None, |target| Truth::Text((*target).to_owned()));
            (encoder.each_framed(&texts)?, truth, texts[0].to_owned())
        }
        _ => {
            let texts =
                encoder.texts(&["text", "sentence1", "query", "sentence2", "answer", "sentence3"]);
            let number = fields.values.get("target").and_then(Value::as_f64).map(Truth::Number);
            let truth =
                fields.classes.first().cloned().map(Truth::Class).or(number).unwrap_or(Truth::None);
            (encoder.each_framed(&texts)?, truth, texts.join(" | "))
        }
    };
    Ok(Tokenized::of_sequences(sequences, truth, &shown, encoder.was_cut.get()))
}

/// The sequences, the truth and the text to show.
type Encoded = Result<(Vec<Tokenized>, Truth, String), Message>;

fn strings(value: Option<&Value>) -> Vec<String> {
    value
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(|item| Some(item.as_str()?.to_owned()))
        .collect()
}

impl RowEncoder<'_> {
    fn texts(&self, keys: &[&str]) -> Vec<&str> {
        keys.iter().filter_map(|key| self.fields.values.get(*key)?.as_str()).collect()
    }

    /// The part of so many tokens that fits beside `reserved` others.
    fn kept(&self, count: usize, reserved: usize) -> Result<Range<usize>, Message> {
        let Shaping { max_length, truncation, .. } = self.tokenizer.shaping;
        let room = max_length.saturating_sub(reserved);
        self.was_cut.update(|was| was || count > room);
        match truncation {
            _ if count <= room => Ok(0..count),
            Truncation::Right if room > 0 => Ok(0..room),
            Truncation::Left if room > 0 => Ok(count - room..count),
            _ => Err(msg!("row-too-long", length = count + reserved, limit = max_length)),
        }
    }

    /// Between the tokens that the model expects around a text, with the part that is kept.
    fn framed(&self, ids: &[u32]) -> Result<(Tokenized, Range<usize>), Message> {
        let (start, end) = (&self.tokenizer.start_ids, &self.tokenizer.frame.end);
        let kept = self.kept(ids.len(), start.len() + end.len())?;
        if kept.is_empty() {
            return Err(msg!("row-no-tokens"));
        }
        Ok((Tokenized::new([start, &ids[kept.clone()], end].concat(), []), kept))
    }

    fn each_framed(&self, texts: &[&str]) -> Result<Vec<Tokenized>, Message> {
        texts.iter().map(|text| Ok(self.framed(&self.tokenizer.ids(text)?)?.0)).collect()
    }

    /// A word's tag goes with its first token.
    fn tagged(&self) -> Encoded {
        let (words, mut ids, mut firsts) =
            (strings(self.fields.values.get("tokens")), Vec::new(), Vec::new());
        for word in &words {
            let own = self.tokenizer.ids(&format!("{}{word}", self.tokenizer.frame.before_word))?;
            firsts.push((!own.is_empty()).then_some(ids.len()));
            ids.extend(own);
        }
        let (sequence, kept) = self.framed(&ids)?;
        let place = |first: usize| {
            kept.contains(&first)
                .then(|| (first - kept.start + self.tokenizer.start_ids.len()) as u32)
        };
        let positions = Vec::from_iter(firsts.into_iter().map(|first| place(first?)));
        if positions.iter().all(Option::is_none) {
            return Err(msg!("row-no-tokens"));
        }
        let shown = crate::metrics::joined(&words);
        Ok((
            vec![sequence],
            Truth::Tags { words, positions, tags: self.fields.classes.clone() },
            shown,
        ))
    }

    /// The question, with as much of the context as fits, as often as it takes.
    fn windows(&self) -> Encoded {
        let (tokenizer, [context, question]) =
            (self.tokenizer, self.texts(&["context", "question"])[..].try_into().expect("both"));
        let (frame, max_length) = (&tokenizer.frame, tokenizer.shaping.max_length);
        let mut asked = tokenizer.ids(question.trim())?;
        asked.truncate(max_length / 2);
        let opening = [&tokenizer.start_ids[..], &asked, &frame.middle].concat();
        let room = max_length.saturating_sub(opening.len() + frame.end.len());
        let encoding = tokenizer.inner.encode(context, false).map_err(failed)?;
        let (ids, offsets) = (encoding.get_ids(), encoding.get_offsets());
        if ids.len() > LONGEST_CONTEXT {
            return Err(msg!("row-long-context", length = ids.len(), limit = LONGEST_CONTEXT));
        }
        if room == 0 || ids.is_empty() {
            return Err(if room == 0 {
                msg!("row-too-long", length = opening.len() + ids.len(), limit = max_length)
            } else {
                msg!("row-no-tokens")
            });
        }
        let given = self.fields.values.get("answers").unwrap_or(&Value::Null);
        let texts = strings(given.get("text"));
        let answer =
            given["answer_start"][0].as_u64().zip(texts.first()).map(|(character, text)| {
                let start = context.char_indices().nth(character as usize).map_or(0, |(at, _)| at)
                    + text.len()
                    - text.trim_start().len();
                let end = start + text.trim().len();
                offsets.partition_point(|offset| offset.1 <= start)
                    ..offsets.partition_point(|offset| offset.0 < end)
            });
        let mut answers =
            Answers { context: context.to_owned(), bytes: Vec::new(), spans: Vec::new(), texts };
        let mut windows = Vec::new();
        for start in (0..ids.len()).step_by(room - OVERLAP.min(room / 2)) {
            let part = start..ids.len().min(start + room);
            let place = |token: usize| (opening.len() + token - start) as u32;
            let inside = answer.as_ref().filter(|answer| {
                !answer.is_empty() && part.start <= answer.start && answer.end <= part.end
            });
            answers
                .spans
                .push(inside.map_or([0, 0], |answer| [place(answer.start), place(answer.end - 1)]));
            answers
                .bytes
                .extend(offsets[part.clone()].iter().map(|&(from, to)| from as u32..to as u32));
            windows.push(Tokenized::new(
                [&opening, &ids[part.clone()], &frame.end].concat(),
                Some(place(part.start)..place(part.end)),
            ));
            if part.end == ids.len() {
                break;
            }
        }
        Ok((windows, Truth::Answers(answers), question.to_owned()))
    }

    /// The prompt with each reply, whose tokens are the targets. A row to be scored may have one.
    fn preference(&self) -> Encoded {
        let turns = |key: &str| {
            Chat::of_messages(
                self.fields.values.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice),
            )
        };
        let (mut prompt, mut sides) = (turns("prompt")?, Vec::new());
        prompt.tools =
            self.fields.values.get("tools").and_then(Value::as_array).cloned().unwrap_or_default();
        for reply in [turns("chosen")?, turns("rejected")?]
            .into_iter()
            .filter(|reply| !reply.turns.is_empty())
        {
            let replies = reply.turns.iter().filter(|turn| turn.is_reply()).count();
            let chat = Chat {
                turns: [prompt.turns.clone(), reply.turns].concat(),
                tools: prompt.tools.clone(),
            };
            let mut whole = masks::chat(self.tokenizer, &chat)?;
            whole.targets.drain(..whole.targets.len().saturating_sub(replies));
            let (length, Shaping { max_length, truncation, .. }) =
                (whole.ids.len(), &self.tokenizer.shaping);
            self.kept(length, 0)?;
            let fitted = whole.fit(*max_length, *truncation).filter(|side| side.target_count() > 0);
            sides.push(
                fitted
                    .ok_or_else(|| msg!("row-reply-cut", length = length, limit = *max_length))?,
            );
        }
        if sides.len() == 2 && sides[0] == sides[1] {
            return Err(msg!("row-same-replies"));
        }
        Ok((sides, Truth::None, prompt.turns.pop().map(|turn| turn.content).unwrap_or_default()))
    }
}
