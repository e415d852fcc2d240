//! One reply, written a token at a time and given out in whole characters.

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
    writing: GenerationSettings,
    stream: ChaCha8Rng,
    prompt_tokens: usize,
    ids: Vec<u32>,
    /// What has been given out.
    text: String,
    finish_reason: Option<&'static str>,
}

/// How much of a text can be given out, and whether a stop string ends it there.
fn settled(text: &str, stops: &[String], is_last: bool) -> (usize, bool) {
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
        image: Option<ImageInput>,
        writing: GenerationSettings,
    ) -> Self {
        Reply {
            continuation: Continuation::new(decoder, prompt, image, 1, pass),
            stream: random::stream(writing.seed, "reply", 0),
            prompt_tokens: prompt.len(),
            ids: Vec::new(),
            text: String::new(),
            finish_reason: None,
            decoder,
            tokenizer,
            writing,
        }
    }

    /// The text that one more token adds, which may be none; or, once it is whole, the result.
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
        let GenerationSettings { max_tokens, temperature, top_p, ref stop, .. } = self.writing;
        let sampling =
            Sampling { temperature, top_p, top_k: if temperature > 0.0 { i64::MAX } else { 1 } };
        let id = self.continuation.next(self.decoder, sampling, &[self.stream.random()])?[0];
        self.ids.push(id);
        let (has_ended, is_full) =
            (self.tokenizer.stop_ids().contains(&id), self.ids.len() >= max_tokens as usize);
        let all = self.tokenizer.decode(&self.ids[..self.ids.len() - usize::from(has_ended)])?;
        let (end, has_stopped) = settled(&all, stop, has_ended || is_full);
        self.finish_reason =
            if has_ended || has_stopped { Some("stop") } else { is_full.then_some("length") };
        let added = all.get(self.text.len()..end).unwrap_or_default();
        self.text.push_str(added);
        Ok(Answer::Text(added.to_owned()))
    }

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
        let given = cases.map(|(text, is_last)| settled(text, &stops, is_last));
        assert_eq!(given, [(1, false), (1, false), (7, false), (1, true), (4, false)]);
    }
}
