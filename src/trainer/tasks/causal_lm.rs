//! Predicting the next token, at the positions that the data marks as targets.

use std::path::Path;

use anyhow::Result;
use nibble::data::tokenize::{ChatTokenizer, Tokenized};
use nibble::data::{Chat, Example, Role};
use nibble::model::BaseModel;
use nibble::params::Params;
use nibble::protocol::{Metrics, Phase, Sample, Summary};
use nibble::util::i18n::Message;
use tch::Tensor;

use super::generate::{Generation, generate};
use super::{Augmentation, Batch, MicroBatchLimits, Task, mean_scores};
use crate::artifact;
use crate::layers::{Pass, Score};
use crate::models::{Decoder, ImageInput, Model};
use crate::runtime::distributed::ProcessGroup;
use crate::runtime::reporter::Reporter;

/// A plain text's opening, which the model is asked to continue.
const TEXT_PROMPT_TOKENS: usize = 32;

pub struct CausalLm<'a> {
    pub model: Model,
    pub base: &'a BaseModel,
    pub tokenizer: &'a ChatTokenizer,
    pub params: &'a Params,
    pub token_budget: usize,
    /// The row that samples are drawn for.
    pub shown: (Example, &'a Tokenized),
}

/// Rows end to end, with no padding.
#[derive(Default)]
pub struct Packed {
    ids: Vec<i64>,
    lengths: Vec<i64>,
    /// The position before each target.
    predicting: Vec<i64>,
    labels: Vec<i64>,
    images: Vec<ImageInput>,
}

impl Packed {
    pub fn score(&self, decoder: &Decoder, pass: Pass) -> Score {
        let tokens = decoder.embed(&self.ids, &self.images, pass);
        decoder.score(
            &decoder.hidden_after(tokens, &self.lengths, &self.predicting, None, pass),
            &self.labels,
        )
    }
}

impl Batch for Packed {
    type Row = Tokenized;

    fn collate(
        rows: &[&Tokenized],
        limits: MicroBatchLimits,
        variation: Option<Augmentation>,
    ) -> Result<Vec<Packed>, Message> {
        let pack = |(index, rows): (usize, Vec<&Tokenized>)| {
            let is_own = variation.as_ref().is_none_or(|variation| variation.share.takes(index));
            let mut batch = Packed::default();
            for row in rows {
                for target in row.targets.iter().cloned().flatten() {
                    batch.predicting.push(batch.ids.len() as i64 + i64::from(target) - 1);
                    batch.labels.push(row.ids[target as usize].into());
                }
                batch.ids.extend(row.ids.iter().copied().map(i64::from));
                batch.lengths.push(row.ids.len() as i64);
                batch.images.extend(
                    row.seen.as_deref().filter(|_| is_own).map(ImageInput::of).transpose()?,
                );
            }
            Ok(batch)
        };
        limits.micro_batches(rows).into_iter().enumerate().map(pack).collect()
    }

    fn tokens(&self) -> u64 {
        self.ids.len() as u64
    }

    fn targets(&self) -> u64 {
        self.labels.len() as u64
    }
}

impl CausalLm<'_> {
    /// The prompt's tokens, its text, and the answer that the data gives.
    fn question(&self) -> Result<(Vec<u32>, String, String)> {
        match &self.shown.0 {
            Example::Chat(Chat { turns, tools }) => {
                let asked_at = turns.iter().position(|turn| turn.role == Role::User).unwrap_or(0);
                let reply_at =
                    (asked_at..turns.len()).find(|&at| turns[at].is_reply()).unwrap_or(turns.len());
                let ids = self.tokenizer.encode_prompt(&Chat {
                    turns: turns[..reply_at].to_vec(),
                    tools: tools.clone(),
                })?;
                let content = |at: Option<usize>| {
                    at.and_then(|at| turns.get(at)).map(|turn| turn.content.clone())
                };
                Ok((
                    ids,
                    content(reply_at.checked_sub(1)).unwrap_or_default(),
                    content(Some(reply_at)).unwrap_or_default(),
                ))
            }
            Example::Fields(fields) => {
                let mut chat = Chat::about_image(fields);
                let reply = chat.turns.pop().map(|turn| turn.content).unwrap_or_default();
                let prompt = format!(
                    "[{}] {}",
                    nibble::params::plain(&fields.values["image"]),
                    chat.turns[0].content
                );
                Ok((self.tokenizer.encode_prompt(&chat)?, prompt, reply))
            }
            _ => {
                let ids = &self.shown.1.ids;
                let (opening, rest) = ids.split_at(TEXT_PROMPT_TOKENS.min(ids.len() / 2));
                let rest = &rest[..rest.len().min(self.params.evaluation.max_new_tokens as usize)];
                Ok((
                    opening.to_vec(),
                    self.tokenizer.decode(opening)?,
                    self.tokenizer.decode(rest)?,
                ))
            }
        }
    }
}

impl Task for CausalLm<'_> {
    type Batch = Packed;

    fn parameters(&self) -> &[(String, Tensor)] {
        &self.model.parameters
    }

    fn model_bytes(&self) -> u64 {
        self.model.bytes
    }

    fn limits(&self, rows: usize) -> MicroBatchLimits {
        MicroBatchLimits { rows, tokens: self.token_budget }
    }

    fn loss(&self, batch: &Packed, pass: Pass) -> Tensor {
        batch.score(&self.model.decoder, pass).loss
    }

    fn evaluate(
        &self,
        rows: &[&Tokenized],
        process_group: &ProcessGroup,
        reporter: &Reporter,
    ) -> Result<Metrics> {
        let on_progress = &|done, total| reporter.progress(Phase::Evaluate, done, total);
        mean_scores(
            &self.model.decoder,
            rows,
            self.limits(self.params.valid_batch_size()),
            process_group,
            on_progress,
        )
    }

    fn sample(&self, step: u64, reporter: &Reporter) -> Result<Option<Sample>> {
        let Params { evaluation, data, job, .. } = self.params;
        if evaluation.num_samples == 0 {
            return Ok(None);
        }
        let (ids, prompt, reference) = self.question()?;
        if ids.is_empty() {
            return Ok(None);
        }
        let positions = self.base.config.length_limit().unwrap_or(usize::MAX);
        let max_new_tokens = (evaluation.max_new_tokens as usize).min(positions / 2);
        let image = self.shown.1.seen.as_deref().map(ImageInput::of).transpose()?;
        let room = if image.is_some() {
            ids.len()
        } else {
            (data.max_length as usize).min(positions - max_new_tokens)
        };
        let request = Generation {
            prompt: &ids[ids.len().saturating_sub(room)..],
            image,
            outputs: evaluation.num_samples as usize,
            max_new_tokens,
            stop_ids: self.tokenizer.stop_ids(),
            seed: job.seed.into(),
        };
        let outputs = generate(&self.model.decoder, request, reporter)?;
        let outputs =
            outputs.iter().map(|ids| self.tokenizer.decode(ids)).collect::<Result<_, _>>()?;
        Ok(Some(Sample { step, prompt, reference, outputs }))
    }

    fn export(&self, folder: &Path, summary: &Summary) -> Result<()> {
        let CausalLm { base, tokenizer, params, .. } = *self;
        artifact::TextResult {
            parameters: &self.model.parameters,
            labels: &[],
            head_names: &[],
            base,
            tokenizer,
            params,
        }
        .write(folder, summary)
    }
}
