//! Generates one reply token by token, and streams it in whole characters.

use std::rc::Rc;

use anyhow::Result;
use llguidance::Matcher;
use nibble::data::tokenize::ChatTokenizer;
use nibble::data::tokenize::reply_format::ReplyParts;
use nibble::protocol::{Answer, Delta, GenerationSettings};
use nibble::util::random;
use serde_json::{Value, json};

use super::batch::Member;
use super::vocabulary::{Vocabulary, grammar_error};
use crate::tasks::{Prompt, Sampling, Sequence, Steering};

pub struct Reply<'a> {
    tokenizer: &'a ChatTokenizer,
    /// This is the reply's place in its batch, until it is complete.
    member: Option<Member<'a>>,
    settings: GenerationSettings,
    pub reading: Reading,
    /// A reply that reports log-probabilities needs this.
    pub vocabulary: Option<&'a Vocabulary>,
    prompt_tokens: usize,
    pub ids: Vec<u32>,
    /// This is all that has been streamed so far.
    sent: Delta,
}

/// How a reply's tokens become its text.
#[derive(Clone)]
pub enum Reading {
    Plain,
    /// The text goes on from this token, and so keeps a space that it starts with.
    After(u32),
    /// The reasoning and the tool calls are told from the content.
    InParts {
        /// The prompt ends with this start of the reply.
        forced_start: String,
        in_reasoning: bool,
        tools: Rc<[Value]>,
        max_calls: usize,
    },
}

/// Returns how many bytes of `text` can be streamed, and whether a stop string ends it there.
fn streamable_prefix(text: &str, stops: &[String], is_last: bool) -> (usize, bool) {
    if let Some(at) = stops.iter().filter_map(|stop| text.find(stop)).min() {
        return (at, true);
    }
    // A character's other bytes, or the rest of a stop string, may be yet to come.
    let whole = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
    let may_stop_at = |&at: &usize| stops.iter().any(|stop| stop.starts_with(&whole[at..]));
    let safe = whole.char_indices().map(|(at, _)| at).find(may_stop_at).unwrap_or(whole.len());
    (if is_last { text.len() } else { safe }, false)
}

impl<'a> Reply<'a> {
    /// `join` adds the reply's sequence to a batch. Replies of one seed differ by their `choice`.
    pub fn new(
        tokenizer: &'a ChatTokenizer,
        prompt: Rc<Prompt>,
        (settings, choice): (GenerationSettings, u32),
        grammar: Option<Matcher>,
        join: impl FnOnce(Sequence) -> Member<'a>,
    ) -> Self {
        let GenerationSettings {
            max_tokens, temperature, top_p, top_k, seed, top_logprobs, ..
        } = settings;
        let sampling = Sampling {
            temperature,
            top_p,
            top_k: top_k.map_or(usize::MAX, |count| count as usize),
        };
        let prompt_tokens = prompt.ids.len();
        let mut sequence = Sequence::new(
            prompt,
            max_tokens as usize,
            sampling,
            random::stream(seed, "reply", choice.into()),
        );
        sequence.steering = Steering {
            penalties: settings.penalties.clone(),
            grammar,
            top_logprobs,
            ..Steering::default()
        };
        Reply {
            prompt_tokens,
            member: (max_tokens > 0).then(|| join(sequence)),
            reading: Reading::Plain,
            vocabulary: None,
            ids: Vec::new(),
            sent: Delta::default(),
            tokenizer,
            settings,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.sent.finish_reason.is_some()
    }

    fn decode(&self, ids: &[u32]) -> Result<String> {
        Ok(match &self.reading {
            Reading::Plain => self.tokenizer.decode(ids)?,
            Reading::After(last) => {
                let text =
                    self.tokenizer.decode_span(&[&[*last], ids].concat(), 1..ids.len() + 1)?;
                self.tokenizer.special_pattern().replace_all(&text, "").into_owned()
            }
            Reading::InParts { .. } => self.tokenizer.decode_with_special(ids)?,
        })
    }

    fn split(&self, text: &str, is_whole: bool) -> ReplyParts {
        match &self.reading {
            Reading::Plain | Reading::After(_) => {
                ReplyParts { content: text.to_owned(), ..ReplyParts::default() }
            }
            Reading::InParts { forced_start, in_reasoning, tools, max_calls } => {
                let mut parts = self.tokenizer.split_reply(
                    &format!("{forced_start}{text}"),
                    *in_reasoning,
                    tools,
                    is_whole,
                );
                parts.calls.truncate(*max_calls);
                parts
            }
        }
    }

    /// Samples one token and returns what it adds, which is nothing while the reply waits for memory.
    pub fn next_delta(&mut self) -> Result<Delta> {
        let mut delta = Delta::default();
        let mut is_stop_token = false;
        if let Some(member) = &self.member {
            let Some(id) = member.next_token() else { return Ok(delta) };
            let score = member.last_score().map_err(|detail| grammar_error(&detail))?;
            self.ids.push(id);
            is_stop_token = self.tokenizer.stop_ids().contains(&id);
            // A chat's log-probabilities are those of its text, which has no stop token.
            let is_reported = !is_stop_token || matches!(self.reading, Reading::After(_));
            delta
                .logprobs
                .extend(self.vocabulary.filter(|_| is_reported).map(|own| own.logprob(id, score)));
        }
        let is_at_max_tokens = self.ids.len() >= self.settings.max_tokens as usize;
        let all = self.decode(&self.ids[..self.ids.len() - usize::from(is_stop_token)])?;
        let (end, has_stop_string) =
            streamable_prefix(&all, &self.settings.stop, is_stop_token || is_at_max_tokens);
        let has_stopped = is_stop_token || has_stop_string;
        let parts = self.split(&all[..end], has_stopped || is_at_max_tokens);
        let finish_reason = match has_stopped {
            true if !parts.calls.is_empty() => Some("tool_calls"),
            true => Some("stop"),
            false => is_at_max_tokens.then_some("length"),
        };
        self.member.take_if(|_| finish_reason.is_some());
        let added = |all: &str, sent: &str| all.get(sent.len()..).unwrap_or_default().to_owned();
        delta.content = added(&parts.content, &self.sent.content);
        delta.reasoning = added(&parts.reasoning, &self.sent.reasoning);
        delta.calls = parts.calls;
        delta.finish_reason = finish_reason.map(str::to_owned);
        self.sent.append(delta.clone());
        Ok(delta)
    }

    /// Returns the text of the next token, which may be empty. Once the reply is complete, it returns the
    /// result instead.
    pub fn advance(&mut self) -> Result<Answer> {
        let Delta { content, finish_reason: Some(reason), .. } = &self.sent else {
            return Ok(Answer::Text(self.next_delta()?.content));
        };
        let usage = usage(self.prompt_tokens, self.ids.len());
        Ok(Answer::Result(json!({"output": content, "finish_reason": reason, "usage": usage})))
    }
}

pub fn usage(prompt_tokens: usize, completion_tokens: usize) -> Value {
    json!({
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_character_and_half_a_stop_string_are_held_back() {
        let stops = ["你好".to_owned()];
        let cases = [
            ("a\u{fffd}", false),
            ("a你\u{fffd}", false),
            ("a你们", false),
            ("a你好b", false),
            ("a你", true),
        ];
        let given = cases.map(|(text, is_last)| streamable_prefix(text, &stops, is_last));
        assert_eq!(given, [(1, false), (1, false), (7, false), (1, true), (4, false)]);
    }
}
