//! A model's mean scores on some rows.

use anyhow::Result;
use nibble::metrics::Figures;
use nibble::run::Metrics;
use nibble::tokenizer::Tokenized;
use tch::{Kind, Tensor};

use super::objectives::OnRows;
use super::{Batch, Limits, Packed};
use crate::layers::{Pass, Score};
use crate::models::Decoder;

/// `loss` is summed over the targets.
pub fn finite(loss: f64, targets: u64, others: Figures) -> Metrics {
    let figures = [("loss", loss / targets as f64), ("targets", targets as f64)].into_iter().chain(others);
    figures.filter(|(_, value)| value.is_finite()).map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Of predicting the next token.
pub fn mean_scores(decoder: &Decoder, rows: &[&Tokenized], limits: Limits, on_progress: OnRows) -> Result<Metrics> {
    let _no_grad = tch::no_grad_guard();
    let (mut sums, mut targets) = (Tensor::zeros([2], (Kind::Double, decoder.context.device)), 0);
    for (index, group) in rows.chunks(limits.rows).enumerate() {
        for batch in Packed::collate(group, limits, None)? {
            on_progress((index * limits.rows) as u64, rows.len() as u64)?;
            let Score { loss, correct } = batch.score(decoder, Pass::Eval);
            sums += Tensor::stack(&[loss, correct], 0);
            targets += batch.targets();
        }
    }
    let sums = Vec::<f64>::try_from(sums)?;
    Ok(finite(sums[0], targets, vec![("accuracy", sums[1] / targets as f64)]))
}
