//! Runs rows through the model's own tokenizer and chat template, and measures their lengths.

mod pieces;

use serde::Serialize;

use super::Survey;
use crate::data::text::fit;
use crate::data::tokenize::{Encoder, RemarkCounts, Tokenized, TokenizerGroup};
use crate::data::{Example, Row};
use crate::model::BaseModel;
use crate::msg;
use crate::params::{Params, RowKind, Task};
use crate::util::error::FieldError;
use crate::util::i18n::Message;
pub use pieces::{Piece, Use};

const BINS: usize = 32;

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
    /// What the chat template left out of the sample, or had to be amended for.
    #[serde(skip)]
    pub warnings: Vec<Message>,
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
    task.reads_tokens()
}

pub struct Tokenizer {
    encoder: Encoder,
    /// A labelled row is cut as it is encoded. This encoder has no limit, and shows what was cut.
    unlimited: Encoder,
    vocab: i64,
    params: Params,
}

impl Tokenizer {
    /// Returns `None` unless the job has a text model.
    pub fn open(
        params: &Params,
        warnings: &mut Vec<Message>,
    ) -> Result<Option<Tokenizer>, FieldError> {
        if params.job.model.is_empty() || !shows_tokens(params.job.task) {
            return Ok(None);
        }
        match Tokenizer::load(params, warnings) {
            // Scripts preview these tasks' data without a usable model, and must keep working.
            Err(error) if !params.job.task.is_text_causal() => {
                warnings.push(msg!("preview-no-tokens", reason = error.message));
                Ok(None)
            }
            loaded => loaded.map(Some),
        }
    }

    fn load(params: &Params, warnings: &mut Vec<Message>) -> Result<Tokenizer, FieldError> {
        let base = BaseModel::open(params)?;
        let mut params = params.clone();
        let limit = base.config.length_limit().map_or(u32::MAX, |limit| limit as u32);
        let max_length = std::mem::replace(&mut params.data.max_length, u32::MAX).min(limit);
        let unlimited = TokenizerGroup::new(&base, &params)?.for_job()?.0;
        params.data.max_length = max_length;
        let (encoder, notes) = TokenizerGroup::new(&base, &params)?.for_job()?;
        warnings.extend(notes.into_iter().map(|error| error.message));
        Ok(Tokenizer { encoder, unlimited, vocab: base.config.vocab, params })
    }

    /// Returns an encoded row with nothing cut from it.
    fn uncut(&self, example: &Example, encoded: &Tokenized) -> Tokenized {
        let was_cut = encoded.labelled.as_ref().is_some_and(|row| row.was_cut);
        let whole = was_cut.then(|| self.unlimited.tokenizer.encode(example).ok()).flatten();
        whole.unwrap_or_else(|| encoded.clone())
    }

    /// Splits a row's tokens by their use. Fails if training would skip the row.
    pub fn pieces(&self, example: &Example) -> Result<Vec<Piece>, Message> {
        let encoded = self.encoder.tokenizer.encode(example)?;
        let whole = self.uncut(example, &encoded);
        let mut fitted = fit(encoded, &self.params, self.vocab)?;
        // Running text has no first token that goes unpredicted.
        if matches!(example, Example::Line { .. }) {
            fitted.targets = Vec::from_iter(Some(0..fitted.ids.len() as u32));
        }
        pieces::of(&self.encoder.tokenizer, &whole, &fitted, self.params.data.truncation)
    }

    /// Encodes the rows. Each comes with the lengths of its sequences before any cut.
    fn encode_all(&self, rows: Vec<Row<Example>>) -> Vec<(Row<Tokenized>, Vec<usize>)> {
        let examples = Vec::from_iter(rows.iter().map(|row| row.content.clone()));
        let with_length = |(row, example): (Row<Tokenized>, Result<Example, Message>)| {
            let whole = example.ok().and_then(|example| match &row.content {
                Ok(encoded) => Some(self.uncut(&example, encoded)),
                Err(_) => self.unlimited.tokenizer.encode(&example).ok(),
            });
            (row, whole.iter().flat_map(Tokenized::sequences).map(|span| span.len()).collect())
        };
        self.encoder.encode_all(rows).into_iter().zip(examples).map(with_length).collect()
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
        let (mut trained, mut total) = (0, 0);
        let mut remarks = RemarkCounts::default();
        let drawn = sample.len();
        let undrawn = survey.rows - sample.len();
        for (row, uncut) in self.encode_all(sample) {
            lengths.extend(uncut.iter().copied().max());
            total += uncut.iter().sum::<usize>();
            remarks.add(&row);
            match row.and_then(|whole| fit(whole, &self.params, self.vocab)) {
                Row { content: Ok(fitted), .. } => trained += pieces::trained(&fitted).len(),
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
        let others = self.encode_all(if undrawn > 0 { longest } else { Vec::new() });
        let longest =
            others.into_iter().flat_map(|(_, uncut)| uncut).fold(longest_drawn, usize::max);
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
                trained as f64 / total.max(1) as f64
            },
            histogram: histogram(&lengths, max_length),
            warnings: remarks.warnings(),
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
