//! Runs rows through the model's own tokenizer and chat template, and measures their lengths.

use serde::Serialize;

use super::Survey;
use crate::data::text::fit;
use crate::data::tokenize::{Encoder, TokenizerGroup};
use crate::data::{Example, Row};
use crate::model::BaseModel;
use crate::params::{Params, RowKind, Task, Truncation};
use crate::util::error::FieldError;
use crate::util::i18n::Message;

const BINS: usize = 32;

/// What training does with a token.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Use {
    /// The token is read, and not predicted.
    Context,
    Trained,
    /// The token falls outside `max_length`.
    Cut,
}

/// A run of consecutive tokens that share a use.
#[derive(Serialize)]
pub struct Piece {
    pub text: String,
    pub tokens: usize,
    pub r#use: Use,
}

/// The token lengths of a seeded sample of rows, which in all but large files is every row.
#[derive(Default, Serialize)]
pub struct Tokens {
    pub rows: usize,
    pub max_length: usize,
    pub median: usize,
    /// The length of the longest of all rows, sampled or not.
    pub longest: usize,
    /// The number of sampled rows over `max_length`, and at least 1 if any row is. It is 0 for
    /// pretraining, which loses nothing.
    pub cut_rows: usize,
    pub cut_share: f64,
    /// The share of the sample's tokens that are trained on.
    pub trained_share: f64,
    pub histogram: Vec<Bin>,
}

#[derive(Serialize)]
pub struct Bin {
    pub from: usize,
    /// The inclusive upper end of the bin.
    pub to: usize,
    pub rows: usize,
}

/// Whether a preview for this task shows tokens when it is given a model.
pub fn shows_tokens(task: Task) -> bool {
    match task.spec().rows {
        RowKind::Chats | RowKind::Documents => true,
        RowKind::PreferencePairs
        | RowKind::ImageChats
        | RowKind::LabelledTexts
        | RowKind::Images
        | RowKind::TableRows => false,
    }
}

pub struct Tokenizer {
    encoder: Encoder,
    vocab: i64,
    params: Params,
}

impl Tokenizer {
    /// Returns `None` unless the job has a language model.
    pub fn open(
        params: &Params,
        warnings: &mut Vec<Message>,
    ) -> Result<Option<Tokenizer>, FieldError> {
        if params.job.model.is_empty() || !shows_tokens(params.job.task) {
            return Ok(None);
        }
        let base = BaseModel::open(params)?;
        let mut params = params.clone();
        params.data.max_length = params
            .data
            .max_length
            .min(base.config.length_limit().map_or(u32::MAX, |limit| limit as u32));
        let (encoder, notes) = TokenizerGroup::new(&base, &params)?.for_job()?;
        warnings.extend(notes.into_iter().map(|error| error.message));
        Ok(Some(Tokenizer { encoder, vocab: base.config.vocab, params }))
    }

    /// Splits a row's tokens by their use. Fails if training would skip the row.
    pub fn pieces(&self, example: &Example) -> Result<Vec<Piece>, Message> {
        let whole = self.encoder.tokenizer.encode(example)?;
        let fitted = fit(whole.clone(), &self.params, self.vocab)?;
        let start = if self.params.data.truncation == Truncation::Left {
            whole.ids.len() - fitted.ids.len()
        } else {
            0
        };
        let mut uses = vec![Use::Cut; whole.ids.len()];
        // Running text has no first token that goes unpredicted.
        uses[start..][..fitted.ids.len()].fill(if matches!(example, Example::Line { .. }) {
            Use::Trained
        } else {
            Use::Context
        });
        fitted
            .targets
            .into_iter()
            .flatten()
            .for_each(|at| uses[start + at as usize] = Use::Trained);
        let mut end = 0;
        let piece = |run: &[Use]| {
            end += run.len();
            Ok(Piece {
                text: self.encoder.tokenizer.decode_span(&whole.ids, end - run.len()..end)?,
                tokens: run.len(),
                r#use: run[0],
            })
        };
        uses.chunk_by(PartialEq::eq).map(piece).collect()
    }

    /// Measures the sample, and moves the rows that training would skip from the survey's usable
    /// rows to its skipped ones.
    pub fn measure(
        &self,
        sample: Vec<Row<Example>>,
        longest: Vec<Row<Example>>,
        survey: &mut Survey,
    ) -> Tokens {
        let mut lengths = Vec::new();
        let mut trained = 0;
        let drawn = sample.len();
        let undrawn = survey.rows - sample.len();
        for row in self.encoder.encode_all(sample) {
            lengths.extend(row.content.iter().map(|whole| whole.ids.len()));
            match row.and_then(|whole| fit(whole, &self.params, self.vocab)) {
                Row { content: Ok(fitted), .. } => trained += fitted.target_count(),
                Row { place, content: Err(reason) } => {
                    survey.rows -= 1;
                    survey.skip(place, reason);
                }
            }
        }
        let skipped = drawn + undrawn - survey.rows;
        survey.likely_skipped = undrawn * skipped / drawn.max(1);
        if skipped == drawn && survey.examples.is_empty() {
            survey.rows = 0;
            survey.skipped_rows += undrawn;
        }
        lengths.sort_unstable();
        let max_length = self.params.data.max_length as usize;
        let Some(&longest_drawn) = lengths.last() else {
            return Tokens { max_length, ..Tokens::default() };
        };
        let others = self.encoder.encode_all(if undrawn > 0 { longest } else { Vec::new() });
        let longest = others
            .iter()
            .flat_map(|row| &row.content)
            .map(|whole| whole.ids.len())
            .fold(longest_drawn, usize::max);
        let is_continuous_text = self.params.job.task.spec().rows == RowKind::Documents;
        let cut_rows =
            lengths.iter().filter(|&&length| length > max_length && !is_continuous_text).count();
        Tokens {
            rows: lengths.len(),
            max_length,
            median: lengths[lengths.len() / 2],
            longest,
            cut_rows: cut_rows.max((longest > max_length && !is_continuous_text).into()),
            cut_share: cut_rows as f64 / lengths.len() as f64,
            trained_share: if is_continuous_text {
                1.0
            } else {
                trained as f64 / lengths.iter().sum::<usize>() as f64
            },
            histogram: histogram(&lengths, max_length),
        }
    }
}

/// Bins the lengths. One bin ends at `max_length`, so that none holds rows from both sides of it,
/// and the last bin takes the outliers.
fn histogram(sorted: &[usize], max_length: usize) -> Vec<Bin> {
    let longest = sorted[sorted.len() - 1];
    let width = (sorted[(sorted.len() - 1) * 99 / 100] * 5 / 4)
        .min(longest)
        .div_ceil(BINS)
        .max(1)
        .next_power_of_two();
    let mut ends = Vec::from_iter(
        (1..BINS).map(|bin| bin * width).chain([max_length]).filter(|&end| end < longest),
    );
    ends.push(longest);
    ends.sort_unstable();
    ends.dedup();
    let up_to = |length: usize| sorted.partition_point(|&other| other <= length);
    let starts = [0].into_iter().chain(ends.iter().map(|end| end + 1));
    starts
        .zip(&ends)
        .map(|(from, &to)| Bin { from, to, rows: up_to(to) - from.checked_sub(1).map_or(0, up_to) })
        .collect()
}
