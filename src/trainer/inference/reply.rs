//! Generates one reply token by token, and streams it in whole characters.

use std::rc::Rc;

use anyhow::Result;
use nibble::data::tokenize::ChatTokenizer;
use nibble::protocol::{Answer, GenerationSettings};
use nibble::util::random;
use serde_json::json;

use super::batch::Member;
use crate::tasks::{Prompt, Sampling, Sequence};

pub struct Reply<'a> {
    tokenizer: &'a ChatTokenizer,
    /// This is the reply's place in its batch, until it is complete.
    member: Option<Member<'a>>,
    settings: GenerationSettings,
    prompt_tokens: usize,
    ids: Vec<u32>,
    /// The text that has been streamed so far.
    text: String,
    finish_reason: Option<&'static str>,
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
    /// `join` adds the reply's sequence to a batch.
    pub fn new(
        tokenizer: &'a ChatTokenizer,
        prompt: Prompt,
        settings: GenerationSettings,
        join: impl FnOnce(Sequence) -> Member<'a>,
    ) -> Self {
        let GenerationSettings { max_tokens, temperature, top_p, seed, .. } = settings;
        let sampling = Sampling { temperature, top_p, top_k: usize::MAX };
        let draws = random::stream(seed, "reply", 0);
        Reply {
            prompt_tokens: prompt.ids.len(),
            member: Some(join(Sequence::new(
                Rc::new(prompt),
                max_tokens as usize,
                sampling,
                draws,
            ))),
            ids: Vec::new(),
            text: String::new(),
            finish_reason: None,
            tokenizer,
            settings,
        }
    }

    /// Samples one token and returns the text that it adds, which may be empty. Once the reply is
    /// complete, it returns the result instead.
    pub fn advance(&mut self) -> Result<Answer> {
        if let Some(reason) = self.finish_reason {
            let usage = json!({
                "prompt_tokens": self.prompt_tokens, "completion_tokens": self.ids.len(),
                "total_tokens": self.prompt_tokens + self.ids.len(),
            });
            return Ok(Answer::Result(
                json!({"output": self.text, "finish_reason": reason, "usage": usage}),
            ));
        }
        let GenerationSettings { max_tokens, ref stop, .. } = self.settings;
        let Some(id) = self.member.as_ref().and_then(Member::next_token) else {
            return Ok(Answer::Text(String::new()));
        };
        self.ids.push(id);
        let is_stop_token = self.tokenizer.stop_ids().contains(&id);
        let is_at_max_tokens = self.ids.len() >= max_tokens as usize;
        let all =
            self.tokenizer.decode(&self.ids[..self.ids.len() - usize::from(is_stop_token)])?;
        let (end, has_stop_string) =
            streamable_prefix(&all, stop, is_stop_token || is_at_max_tokens);
        self.finish_reason = if is_stop_token || has_stop_string {
            Some("stop")
        } else {
            is_at_max_tokens.then_some("length")
        };
        self.member.take_if(|_| self.finish_reason.is_some());
        let added = all.get(self.text.len()..end).unwrap_or_default();
        self.text.push_str(added);
        Ok(Answer::Text(added.to_owned()))
    }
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
