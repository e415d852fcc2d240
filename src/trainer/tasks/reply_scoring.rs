//! Generates greedy replies to a split's prompts, and scores them against the data's own.

use std::rc::Rc;

use anyhow::Result;
use nibble::data::replies::ReplyCase;
use nibble::data::tokenize::ChatTokenizer;
use nibble::data::tokenize::reply_format::name_of;
use nibble::metrics::score_reply;
use nibble::params::Evaluation;
use nibble::protocol::ScoredReply;
use nibble::util::random;
use serde_json::{Value, json};

use super::objectives::OnRowProgress;
use super::{Prompt, Sampling, Sequence, step};
use crate::layers::Pass;
use crate::models::{Decoder, ImageInput};
use crate::runtime::distributed::ProcessGroup;

/// More replies than this in one step are no faster on a CPU, and leave a GPU's matrix-vector kernel.
pub const MAX_REPLIES: usize = 32;

/// A prompt may be this long even if training rows are shorter, since a cut loses its system prompt.
const LEAST_PROMPT_LIMIT: usize = 4096;

pub struct ReplyScorer<'a> {
    pub tokenizer: &'a ChatTokenizer,
    pub settings: &'a Evaluation,
    /// A prompt and its reply have at most this many tokens. A longer prompt loses its start.
    pub positions: usize,
    /// The longest training row has at most this many tokens.
    pub max_length: usize,
    /// The KV caches of this many replies fit in memory.
    pub together: usize,
}

struct Writing {
    at: usize,
    prompt_tokens: usize,
    sequence: Sequence,
    in_reasoning: bool,
}

impl ReplyScorer<'_> {
    fn max_new_tokens(&self) -> usize {
        (self.settings.max_new_tokens as usize).min(self.positions / 2)
    }

    fn begin(&self, at: usize, case: &ReplyCase) -> Result<Writing> {
        let text = self.tokenizer.render_prompt(&case.prompt, &Default::default())?;
        let prompt = if case.images.is_empty() {
            let mut ids = self.tokenizer.ids(&text)?;
            let limit =
                self.max_length.max(LEAST_PROMPT_LIMIT).min(self.positions - self.max_new_tokens());
            ids.drain(..ids.len().saturating_sub(limit));
            Prompt { ids, images: Vec::new() }
        } else {
            let row = self.tokenizer.encode_image_prompt(
                case.prompt.clone(),
                &case.images,
                &Default::default(),
            )?;
            Prompt { images: ImageInput::all_of(&row.seen)?, ids: row.ids }
        };
        let prompt_tokens = prompt.ids.len();
        let unused_draws = random::stream(0, "reply", 0);
        let sequence =
            Sequence::new(Rc::new(prompt), self.max_new_tokens(), Sampling::GREEDY, unused_draws);
        Ok(Writing {
            at,
            prompt_tokens,
            sequence,
            in_reasoning: self.tokenizer.reply_format().opens_reasoning(&text),
        })
    }

    fn has_stopped(&self, sequence: &Sequence) -> bool {
        sequence.generated.last().is_some_and(|id| self.tokenizer.stop_ids().contains(id))
    }

    /// Returns a finished reply without its reasoning, which no metric scores.
    fn read(&self, case: &ReplyCase, writing: &Writing) -> Result<ScoredReply> {
        let reference_calls = Vec::from_iter(case.reference.tool_calls.iter().map(|call| {
            let arguments = Some(&call["function"]["arguments"]).filter(|own| !own.is_null());
            json!({"name": name_of(call), "arguments": arguments.cloned().unwrap_or(json!({}))})
        }));
        // Some data calls tools that it does not list.
        let tools: Vec<Value> = [&reference_calls[..], &case.prompt.tools].concat();
        let has_stopped = self.has_stopped(&writing.sequence);
        let ids = &writing.sequence.generated;
        let text =
            self.tokenizer.decode_with_special(&ids[..ids.len() - usize::from(has_stopped)])?;
        let parts = self.tokenizer.split_reply(&text, writing.in_reasoning, &tools, true);
        let reference =
            self.tokenizer.reply_format().split(&case.reference.content, false, &[], true);
        Ok(ScoredReply {
            set: case.set.clone(),
            prompt: case.prompt.last_question(),
            reference: reference.content,
            output: parts.content,
            reference_calls,
            calls: parts.calls,
            is_cut: !has_stopped,
            scores: Default::default(),
        })
    }

    /// Returns a scored reply for each case, in order. The cases are sharded over the ranks.
    pub fn replies(
        &self,
        (decoder, pass): (&Decoder, Pass),
        cases: &[ReplyCase],
        process_group: &ProcessGroup,
        on_progress: OnRowProgress,
    ) -> Result<Vec<ScoredReply>> {
        let together = self.together.clamp(1, MAX_REPLIES);
        let share = if process_group.is_single_process() { cases.len().max(1) } else { together };
        let chunks = process_group.map_sharded(cases, share, |earlier, chunk| {
            let mut replies = vec![ScoredReply::default(); chunk.len()];
            let mut waiting = chunk.iter().enumerate();
            let mut writing = Vec::new();
            loop {
                on_progress(
                    (earlier + chunk.len() - waiting.len() - writing.len()) as u64,
                    cases.len() as u64,
                )?;
                // Prompts that are longer than the training rows leave room for fewer others.
                let has_room = |all: &[Writing]| {
                    all.len() < together
                        && all.iter().map(|own| own.prompt_tokens).sum::<usize>()
                            < together * self.max_length
                };
                while has_room(&writing)
                    && let Some((at, case)) = waiting.next()
                {
                    writing.push(self.begin(at, case)?);
                }
                if writing.is_empty() {
                    return Ok(replies);
                }
                step(
                    decoder,
                    pass,
                    &mut Vec::from_iter(writing.iter_mut().map(|own| &mut own.sequence)),
                );
                let has_ended = |own: &mut Writing| {
                    self.has_stopped(&own.sequence)
                        || own.sequence.generated.len() >= self.max_new_tokens()
                };
                for own in writing.extract_if(.., has_ended) {
                    replies[own.at] = self.read(&chunk[own.at], &own)?;
                }
            }
        })?;
        let (metrics, pattern) = (self.settings.reply_metrics(), self.settings.compiled_pattern()?);
        let mut replies = chunks.concat();
        replies.iter_mut().for_each(|reply| score_reply(reply, &metrics, pattern.as_ref()));
        Ok(replies)
    }
}
