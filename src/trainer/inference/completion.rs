//! Answers the requests of OpenAI's API: chats with tools, raw prompts, and embeddings.

use std::rc::Rc;

use anyhow::Result;
use nibble::data::tokenize::reply_format::name_of;
use nibble::data::{Chat, Example};
use nibble::msg;
use nibble::params::Values;
use nibble::protocol::{
    Answer, ChatInput, Completion, CompletionInput, Delta, QUESTIONS_TOGETHER, RawPrompt,
    TokenLogprob,
};
use serde_json::json;
use tch::{Device, Kind};

use super::reply::{Reading, usage};
use super::text::TextInference;
use super::{Answers, grammar};
use crate::ffi::values;
use crate::layers::Pass;
use crate::models::PackedRows;
use crate::tasks::{Prompt, TokenScore};

/// A prompt's logits are computed for this many positions at a time.
const POSITIONS_PER_CHUNK: usize = 64;

/// A prompt that is ready for its replies.
struct Prepared {
    prompt: Rc<Prompt>,
    reading: Reading,
    grammar: Option<String>,
    /// With `echo`, each reply starts with this.
    echo: Delta,
}

impl TextInference<'_> {
    fn prepare_chat(&self, input: &ChatInput, request: &Completion) -> Result<Prepared> {
        let tokenizer = &*self.encoder.tokenizer;
        let format = tokenizer.reply_format();
        let images = input.images.iter().map(|image| super::decode_image(image));
        let images = images.collect::<Result<Vec<_>, _>>()?;
        let mut chat = Chat::of_messages_with_images(&input.messages)?;
        chat.tools.extend(input.tools.iter().cloned());
        let call_format = match &format.calls {
            None if !input.tools.is_empty() => return Err(msg!("tools-not-parsed").into()),
            own => own.as_ref().filter(|_| !input.required_tools.is_empty()),
        };
        let (mut prompt, text) = self.chat_prompt(&chat, &images, &input.template_variables)?;
        let (forced_start, grammar) = match (call_format, &request.schema) {
            (Some(calls), _) => {
                let is_required =
                    |tool: &&_| input.required_tools.iter().any(|name| name == name_of(tool));
                let required = Vec::from_iter(input.tools.iter().filter(is_required));
                let (start, grammar) = grammar::for_call(calls, &required, tokenizer)?;
                (format.skip_reasoning(&text, true) + &start, grammar)
            }
            (None, Some(schema)) => {
                (format.skip_reasoning(&text, false), Some(grammar::for_schema(schema)))
            }
            (None, None) => (String::new(), None),
        };
        prompt.ids.extend(tokenizer.continuation_ids(&text, &forced_start)?);
        let reading = Reading::InParts {
            forced_start,
            in_reasoning: format.opens_reasoning(&text),
            tools: chat.tools.into(),
            max_calls: if input.allows_several_calls { usize::MAX } else { 1 },
        };
        Ok(Prepared { prompt: prompt.into(), reading, grammar, echo: Delta::default() })
    }

    fn prepare_raw(&self, given: &RawPrompt, echo: bool, request: &Completion) -> Result<Prepared> {
        let tokenizer = &self.encoder.tokenizer;
        let ids = match given {
            RawPrompt::Text(text) => {
                let ids = tokenizer.ids(text)?;
                if ids.starts_with(&tokenizer.start_ids) {
                    ids
                } else {
                    [&tokenizer.start_ids[..], &ids].concat()
                }
            }
            RawPrompt::Tokens(ids) => ids.clone(),
        };
        self.check_tokens(ids.iter().copied())?;
        self.room_for_reply(&ids)?;
        let mut start = Delta::default();
        if echo {
            start.content = match given {
                RawPrompt::Text(text) => text.clone(),
                RawPrompt::Tokens(ids) => tokenizer.decode_with_special(ids)?,
            };
            if let Some(top) = request.settings.top_logprobs {
                start.logprobs = self.prompt_logprobs(&ids, top, request.is_for_base)?;
            }
        }
        Ok(Prepared {
            reading: Reading::After(ids[ids.len() - 1]),
            prompt: Prompt { ids, images: Vec::new() }.into(),
            grammar: request.schema.as_ref().map(grammar::for_schema),
            echo: start,
        })
    }

    fn check_tokens(&self, mut ids: impl Iterator<Item = u32>) -> Result<()> {
        let vocab = self.base.config.vocab as u32;
        ids.find(|&id| id >= vocab)
            .map_or(Ok(()), |id| Err(msg!("token-unknown", id = id, vocab = vocab).into()))
    }

    fn prompt_logprobs(
        &self,
        ids: &[u32],
        top: usize,
        is_for_base: bool,
    ) -> Result<Vec<TokenLogprob>> {
        let (decoder, pass) = self.decoder(is_for_base)?;
        let vocabulary = self.vocabulary()?;
        let tokens = Vec::from_iter(ids.iter().copied().map(i64::from));
        let positions = Vec::from_iter(0..tokens.len() as i64);
        let hidden = decoder.hidden(
            PackedRows::text(&tokens, &[tokens.len() as i64]),
            &positions,
            &mut [],
            pass,
        );
        let mut logprobs = vec![vocabulary.logprob(ids[0], None)];
        for (states, next) in hidden
            .split(POSITIONS_PER_CHUNK as i64, 0)
            .iter()
            .zip(ids[1..].chunks(POSITIONS_PER_CHUNK))
        {
            let logits = decoder.head.logits(states, Kind::Float).to(Device::Cpu).contiguous();
            let rows = values::<f32>(&logits).chunks(logits.size()[1] as usize);
            logprobs.extend(
                rows.zip(next)
                    .map(|(row, &id)| vocabulary.logprob(id, Some(TokenScore::new(row, id, top)))),
            );
        }
        Ok(logprobs)
    }

    /// Returns the template variables that the model's template does not mention.
    fn unused_variables(&self, input: &CompletionInput) -> Vec<String> {
        let CompletionInput::Chat(chat) = input else { return Vec::new() };
        let source = self.encoder.tokenizer.template_source();
        let is_used = |name: &String| {
            source.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
        };
        chat.template_variables.keys().filter(|name| !is_used(name)).cloned().collect()
    }

    pub(super) fn complete(&self, request: &Completion) -> Result<Answers<'_>> {
        self.check_tokens(request.settings.penalties.bias.iter().map(|(id, _)| *id))?;
        let prepared = match &request.input {
            CompletionInput::Chat(chat) => vec![self.prepare_chat(chat, request)?],
            CompletionInput::Prompts { prompts, echo } => prompts
                .iter()
                .map(|own| self.prepare_raw(own, *echo, request))
                .collect::<Result<_>>()?,
        };
        let prompt_tokens = prepared.iter().map(|own| own.prompt.ids.len()).sum();
        let vocabulary = request.settings.top_logprobs.map(|_| self.vocabulary()).transpose()?;
        let mut replies = Vec::new();
        for Prepared { prompt, reading, grammar, echo } in prepared {
            let matcher = grammar.map(|grammar| self.vocabulary()?.matcher(grammar)).transpose()?;
            for choice in 0..request.choices {
                let settings = (request.settings.clone(), choice);
                let matcher = matcher.as_ref().map(|own| own.deep_clone());
                let mut reply = self.reply(
                    Rc::clone(&prompt),
                    settings,
                    matcher,
                    request.is_for_base,
                    QUESTIONS_TOGETHER,
                )?;
                reply.reading = reading.clone();
                reply.vocabulary = vocabulary;
                replies.push((reply, echo.clone()));
            }
        }
        let unused_variables = self.unused_variables(&request.input);
        Ok(Box::new(std::iter::repeat_with(move || {
            if replies.iter().all(|(reply, _)| reply.is_complete()) {
                let usage =
                    usage(prompt_tokens, replies.iter().map(|(reply, _)| reply.ids.len()).sum());
                return Ok(Answer::Result(
                    json!({"usage": usage, "unused_variables": unused_variables}),
                ));
            }
            let mut deltas = Vec::new();
            for (index, (reply, echo)) in
                replies.iter_mut().enumerate().filter(|(_, own)| !own.0.is_complete())
            {
                let mut delta = Delta { index, ..std::mem::take(echo) };
                delta.append(reply.next_delta()?);
                deltas.extend((!delta.is_empty()).then_some(delta));
            }
            Ok(Answer::Deltas(deltas))
        })))
    }

    pub(super) fn embed(&self, texts: Vec<String>) -> Result<Answer> {
        let objective = self.objective(None);
        let rows = texts.into_iter().map(|text| {
            let given = Values::from_iter([("text".to_owned(), text.into())]);
            self.encoder
                .tokenizer
                .encode(&Example::of_inputs(self.trained.params.job.task, &given)?)
        });
        let rows = rows.collect::<Result<Vec<_>, _>>()?;
        let mut embeddings = Vec::new();
        for batch in rows.chunks(self.trained.params.valid_batch_size()) {
            let output = objective.forward(&self.network, batch, Pass::Eval);
            let predictions = objective.predictions(&self.network, &output, batch)?;
            embeddings.extend(predictions.into_iter().map(|mut own| own["embeddings"][0].take()));
        }
        Ok(Answer::Result(json!({
            "embeddings": embeddings,
            "tokens": rows.iter().map(|row| row.ids.len()).sum::<usize>(),
            "truncated": rows.iter().filter(|row| row.labelled.as_ref().is_some_and(|own| own.was_cut)).count(),
        })))
    }
}
