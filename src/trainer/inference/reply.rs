//! Generates one reply token by token, and streams it in whole characters.

use anyhow::Result;
use nibble::data::tokenize::ChatTokenizer;
use nibble::protocol::{Answer, GenerationSettings};
use nibble::util::random;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::layers::Pass;
use crate::models::{Decoder, ImageInput};
use crate::tasks::{Continuation, Sampling};

pub struct Reply<'a> {
    decoder: &'a Decoder,
    tokenizer: &'a ChatTokenizer,
    continuation: Continuation,
    settings: GenerationSettings,
    rng: ChaCha8Rng,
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
    pub fn new(
        decoder: &'a Decoder,
        pass: Pass,
        tokenizer: &'a ChatTokenizer,
        prompt: &[u32],
        images: Vec<ImageInput>,
        settings: GenerationSettings,
    ) -> Self {
        Reply {
            continuation: Continuation::new(decoder, prompt, images, 1, pass),
            rng: random::stream(settings.seed, "reply", 0),
            prompt_tokens: prompt.len(),
            ids: Vec::new(),
            text: String::new(),
            finish_reason: None,
            decoder,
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
        let GenerationSettings { max_tokens, temperature, top_p, ref stop, .. } = self.settings;
        let sampling =
            Sampling { temperature, top_p, top_k: if temperature > 0.0 { i64::MAX } else { 1 } };
        let id = self.continuation.next(self.decoder, sampling, &[self.rng.random()])?[0];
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
        let added = all.get(self.text.len()..end).unwrap_or_default();
        self.text.push_str(added);
        Ok(Answer::Text(added.to_owned()))
    }

    /// Generates the rest of the reply, and returns the result.
    pub fn finish(mut self) -> Result<Value> {
        loop {
            if let Answer::Result(whole) = self.advance()? {
                return Ok(whole);
            }
        }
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
