//! A finished language model at work.

use std::cell::OnceCell;

use anyhow::Result;
use nibble::corpus::Reader;
use nibble::dataset::{Chat, Dataset, Example, Row, Source};
use nibble::i18n::Message;
use nibble::memory::{DecoderPlan, Lengths};
use nibble::msg;
use nibble::params::{Params, Task};
use nibble::preflight::Base;
use nibble::run::{Answer, Metrics, Phase, Question, Writing};
use nibble::tokenizer::{Encoder, Tokenized};
use serde_json::{Value, json};

use super::reply::Reply;
use super::{Answers, Usable, progress, say, warn};
use crate::context::Context;
use crate::finished::Finished;
use crate::layers::Pass;
use crate::models::{self, Decoder};
use crate::tasks::{Limits, Packed, mean_scores};

/// Of a prompt and its reply together. It bounds the memory that one question can take.
const MAX_TOKENS: usize = 8192;

pub struct LanguageModel<'a> {
    finished: &'a Finished,
    base: Base,
    encoder: Encoder,
    decoder: Decoder,
    /// After full tuning, the model as it was is another one, loaded when it is first asked.
    untuned: OnceCell<Decoder>,
}

fn load_decoder(finished: &Finished, params: &Params, context: Context) -> Result<(Base, Decoder)> {
    let base = Base::open(params)?;
    let files = finished.weight_files(&base.source, &base.weight_files)?;
    let model = models::load(&base, &files, params, context, &|done, total| Ok(progress(Phase::Load, done, total)?))?;
    Ok((base, model.decoder))
}

impl<'a> LanguageModel<'a> {
    pub fn load(finished: &'a Finished, context: Context) -> Result<LanguageModel<'a>> {
        let (base, decoder) = load_decoder(finished, &finished.result_params(), context)?;
        Ok(LanguageModel { encoder: finished.encoder(&base)?, finished, base, decoder, untuned: OnceCell::new() })
    }

    fn read<T>(&self, params: &Params, read: impl FnOnce(Reader) -> T) -> T {
        let on_progress = &mut |rows| progress(Phase::Data, rows as u64, 0);
        read(Reader {
            params,
            encoder: &self.encoder,
            vocab: self.base.config.vocab,
            quick_check_rows: None,
            on_progress,
        })
    }

    fn score(&self, rows: &[&Tokenized]) -> Result<Metrics> {
        let (context, lengths) = (self.decoder.context, Lengths::new(1, 1.0, [1].into_iter()));
        let plan = DecoderPlan::new(&self.base.config, &self.finished.params, context.room, &lengths);
        let limits = Limits { rows: self.finished.batch_size(), tokens: plan.token_budget };
        mean_scores(rows, limits, context.device, |batch: &Packed, done| {
            progress(Phase::Evaluate, done as u64, rows.len() as u64)?;
            Ok(batch.score(&self.decoder, Pass::Eval))
        })
    }

    /// A model that was trained on plain text continues the turns' text.
    fn prompt(&self, chat: &Chat) -> Result<Vec<u32>, Message> {
        let tokenizer = &self.encoder.tokenizer;
        if self.finished.params.job.task == Task::LlmSft {
            return tokenizer.encode_prompt(chat);
        }
        let text = String::from_iter(chat.turns.iter().map(|turn| turn.content.as_str()));
        Ok([tokenizer.start_ids.clone(), tokenizer.ids(&text)?].concat())
    }

    fn reply<'s>(
        &'s self,
        chat: &Chat,
        mut writing: Writing,
        decoder: &'s Decoder,
        pass: Pass,
    ) -> Result<Reply<'s>, Message> {
        let (prompt, limit) = (self.prompt(chat)?, MAX_TOKENS.min(self.base.config.max_positions as usize));
        if prompt.is_empty() {
            return Err(msg!("question-needs-text"));
        }
        if prompt.len() >= limit {
            return Err(msg!("question-too-long", tokens = prompt.len(), limit = limit));
        }
        writing.max_tokens = writing.max_tokens.min((limit - prompt.len()) as u32);
        Ok(Reply::new(decoder, pass, &self.encoder.tokenizer, &prompt, writing))
    }

    fn untuned(&self) -> Result<(&Decoder, Pass)> {
        if !self.finished.has_adapter() && self.untuned.get().is_none() {
            let (_, decoder) = load_decoder(self.finished, &self.finished.base_params(), self.decoder.context)?;
            self.untuned.get_or_init(|| decoder);
        }
        Ok((self.untuned.get().unwrap_or(&self.decoder), Pass::Base))
    }
}

impl Usable for LanguageModel<'_> {
    fn evaluate(&self, data_path: &str, names: &[&str], split: Option<&str>) -> Result<Value> {
        let (source, mut notes) = (Source::given(data_path, names)?, Vec::new());
        if let Some(name) = split.filter(|_| source.is_whole_file()) {
            warn(msg!("eval-no-parts", path = source.name(), name = name))?;
        }
        let part = self.read(&self.finished.params, |mut reader| reader.read_part(source, None, &mut notes))?;
        notes.into_iter().try_for_each(|note| warn(note.message))?;
        Ok(json!(self.score(&Vec::from_iter(&part.rows))?))
    }

    fn predict(&self, data_path: &str, max_new_tokens: u32) -> Result<()> {
        let source = Source::given(data_path, &[&["test"], nibble::dataset::VALID_NAMES].concat())?;
        let Dataset { mapping, examples } = Dataset::questions(&source, &self.finished.params)?;
        mapping.notes.into_iter().try_for_each(warn)?;
        for (done, row) in examples.enumerate() {
            progress(Phase::Sample, done as u64, 0)?;
            let Row { place, content } = row?.and_then(|example| {
                let Example::Chat(chat) = example else { unreachable!("questions are chats") };
                let reply = self.reply(&chat, Writing::greedy(max_new_tokens), &self.decoder, Pass::Eval)?;
                Ok((chat.turns.last().map(|turn| turn.content.clone()), reply))
            });
            match content {
                Ok((prompt, reply)) => {
                    let whole = reply.finish()?;
                    let (output, reason) = (&whole["output"], &whole["finish_reason"]);
                    let line = json!({"line": place.line, "prompt": prompt, "output": output, "finish_reason": reason});
                    say(Answer::Result(line))?;
                }
                Err(reason) => warn(place.say(reason))?,
            }
        }
        Ok(())
    }

    fn answer(&self, question: Question) -> Result<Answers<'_>> {
        let Question::Chat { messages, is_for_base, writing } = question else {
            return Err(msg!("question-needs-text").into());
        };
        let (decoder, pass) = if is_for_base { self.untuned()? } else { (&self.decoder, Pass::Eval) };
        let mut reply = self.reply(&Chat::of_messages(&messages)?, writing, decoder, pass)?;
        Ok(Box::new(std::iter::repeat_with(move || reply.advance())))
    }

    fn loss_on_scored(&self, params: &Params, most_rows: usize) -> Result<(f64, usize)> {
        let corpus = self.read(params, |reader| reader.read())?;
        let (_, mut rows) = corpus.scored(params);
        rows.truncate(most_rows);
        Ok((self.score(&rows)?.get("loss").copied().unwrap_or(f64::NAN), rows.len()))
    }
}
