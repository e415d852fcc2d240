//! What each labelled text task makes of a network: its loss, its predictions and its metrics.

mod embedding;
mod preference;
mod seq2seq;
mod spans;
mod tags;
mod whole_text;

use anyhow::Result;
use nibble::data::tokenize::{ChatTokenizer, Tokenized, Truth};
use nibble::metrics::Figures;
use nibble::model::BaseModel;
use nibble::params::{Params, Task};
use nibble::protocol::Metrics;
use nibble::util::i18n::Message;
use serde_json::Value;
use tch::{Kind, Reduction, Tensor};

use super::{Augmentation, Batch, MicroBatchLimits};
use crate::ffi::upload;
use crate::layers::Pass;
use crate::models::Network;
use crate::runtime::distributed::{ExactF64, ProcessGroup};
pub use whole_text::{likeliest, squared_error, values};

#[derive(Default)]
pub struct Rows {
    pub rows: Vec<Tokenized>,
    /// Of the first sequences of all rows of its step, after their first tokens.
    mean_predictions: f64,
}

impl Batch for Rows {
    type Row = Tokenized;

    fn collate(
        rows: &[&Tokenized],
        limits: MicroBatchLimits,
        _: Option<Augmentation>,
    ) -> Result<Vec<Rows>, Message> {
        let mean_predictions =
            nibble::metrics::mean(rows.iter().map(|row| row.sequences()[0].len() as f64 - 1.0));
        let batch = |rows: Vec<&Tokenized>| Rows {
            rows: rows.into_iter().cloned().collect(),
            mean_predictions,
        };
        Ok(limits.micro_batches(rows).into_iter().map(batch).collect())
    }

    fn tokens(&self) -> u64 {
        self.rows.iter().map(|row| row.ids.len() as u64).sum()
    }

    fn targets(&self) -> u64 {
        let of_row = |row: &Tokenized| match row.truth() {
            Truth::Tags { positions, .. } => positions.iter().flatten().count(),
            Truth::Answers(answers) => answers.spans.len(),
            Truth::Text(_) => row.sequences()[1].len(),
            _ => 1,
        };
        self.rows.iter().map(of_row).sum::<usize>() as u64
    }
}

pub trait Objective {
    /// What the loss and the predictions both follow from. The rows may have no truth.
    fn forward(&self, network: &Network, rows: &[Tokenized], pass: Pass) -> Tensor;

    /// Summed over the batch's targets.
    fn loss(&self, network: &Network, output: &Tensor, batch: &Rows) -> Tensor;

    /// An object for each row, whose `output` is for a person to read.
    fn predictions(
        &self,
        network: &Network,
        output: &Tensor,
        rows: &[Tokenized],
    ) -> Result<Vec<Value>>;

    fn metrics(&self, scored: &[(&Tokenized, Value)]) -> Figures;

    /// Shows it the rows that it will score, and the model as it is before any training.
    fn look_ahead(
        &mut self,
        _untrained: &Network,
        _rows: &[&Tokenized],
        _on_progress: OnRows,
    ) -> Result<()> {
        Ok(())
    }
}

/// Told the rows that are done, and all of them.
pub type OnRows<'a> = &'a dyn Fn(u64, u64) -> Result<(), Message>;

pub fn for_job(
    params: &Params,
    base: &BaseModel,
    tokenizer: &std::sync::Arc<ChatTokenizer>,
) -> Box<dyn Objective> {
    match params.job.task {
        Task::TextClassification => Box::new(whole_text::Classes),
        Task::TextRegression => Box::new(whole_text::Numbers),
        Task::TokenClassification => Box::new(tags::Tags),
        Task::ExtractiveQa => Box::new(spans::Spans),
        Task::Seq2seq => Box::new(seq2seq::Seq2seq {
            tokenizer: tokenizer.clone(),
            max_new_tokens: params.evaluation.max_new_tokens,
        }),
        Task::SentenceEmbedding => {
            Box::new(embedding::Embedding { pools_first_token: base.pools_first_token() })
        }
        _ => Box::new(preference::Preference::new(params)),
    }
}

/// The metrics, and each row with its prediction.
pub fn evaluate<'r>(
    objective: &dyn Objective,
    network: &Network,
    rows: &[&'r Tokenized],
    limits: MicroBatchLimits,
    process_group: &ProcessGroup,
    on_progress: OnRows,
) -> Result<(Metrics, Vec<(&'r Tokenized, Value)>)> {
    let _no_grad = tch::no_grad_guard();
    let chunks = process_group.map_sharded(rows, limits.rows, |done, chunk| {
        let (mut loss, mut targets, mut predictions) = (0.0, 0, Vec::new());
        for batch in Rows::collate(chunk, limits, None)? {
            on_progress((done + predictions.len()) as u64, rows.len() as u64)?;
            let output = objective.forward(network, &batch.rows, Pass::Eval);
            loss += objective.loss(network, &output, &batch).double_value(&[]);
            targets += batch.targets();
            predictions.extend(objective.predictions(network, &output, &batch.rows)?);
        }
        Ok((ExactF64::new(loss), targets, predictions))
    })?;
    let (loss, targets) = chunks
        .iter()
        .fold((0.0, 0), |sums, (loss, targets, _)| (sums.0 + loss.get(), sums.1 + targets));
    let scored =
        Vec::from_iter(rows.iter().copied().zip(chunks.into_iter().flat_map(|(.., own)| own)));
    Ok((super::finite(loss, targets, objective.metrics(&scored)), scored))
}

/// Summed. A class that the model does not have counts for nothing.
fn class_loss<'a>(
    network: &Network,
    logits: &Tensor,
    classes: impl Iterator<Item = &'a String>,
) -> Tensor {
    const UNKNOWN: i64 = -100;
    let numbers = classes.map(|class| {
        network.labels.iter().position(|label| label == class).map_or(UNKNOWN, |at| at as i64)
    });
    logits.cross_entropy_loss::<Tensor>(
        &network.context.indices(&Vec::from_iter(numbers)),
        None,
        Reduction::Sum,
        UNKNOWN,
        0.0,
    )
}

/// Each row's number, on the network's device.
fn true_numbers(network: &Network, rows: &[Tokenized]) -> Tensor {
    let numbers = Tensor::from_slice(&Vec::from_iter(rows.iter().map(true_number)));
    upload(&numbers.to_kind(Kind::Float), network.context.device)
}

pub fn true_number(row: &Tokenized) -> f64 {
    if let Truth::Number(number) = row.truth() { *number } else { f64::NAN }
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Of figures that every row has in the same order.
pub fn mean_figures(rows: impl Iterator<Item = Figures>) -> Figures {
    let rows = Vec::from_iter(rows);
    let names = rows.first().into_iter().flatten().enumerate();
    names
        .map(|(at, (name, _))| (*name, nibble::metrics::mean(rows.iter().map(|row| row[at].1))))
        .collect()
}
