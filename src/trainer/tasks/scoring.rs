//! A model's mean scores on some rows.

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::metrics::Figures;
use nibble::protocol::Metrics;

use super::objectives::OnRows;
use super::{Batch, MicroBatchLimits, Packed};
use crate::layers::{Pass, Score};
use crate::models::Decoder;
use crate::runtime::distributed::{ExactF64, ProcessGroup};

/// `loss` is summed over the targets.
pub fn finite(loss: f64, targets: u64, others: Figures) -> Metrics {
    let figures =
        [("loss", loss / targets as f64), ("targets", targets as f64)].into_iter().chain(others);
    figures
        .filter(|(_, value)| value.is_finite())
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// Of predicting the next token.
pub fn mean_scores(
    decoder: &Decoder,
    rows: &[&Tokenized],
    limits: MicroBatchLimits,
    process_group: &ProcessGroup,
    on_progress: OnRows,
) -> Result<Metrics> {
    let _no_grad = tch::no_grad_guard();
    let chunks = process_group.map_sharded(rows, limits.rows, |done, chunk| {
        let score = |batch: Packed| {
            on_progress(done as u64, rows.len() as u64)?;
            let Score { loss, correct } = batch.score(decoder, Pass::Eval);
            Ok([loss.double_value(&[]), correct.double_value(&[]), batch.targets() as f64]
                .map(ExactF64::new))
        };
        Packed::collate(chunk, limits, None)?.into_iter().map(score).collect::<Result<Vec<_>>>()
    })?;
    let [loss, correct, targets] =
        [0, 1, 2].map(|at| chunks.iter().flatten().map(|batch| batch[at].get()).sum::<f64>());
    Ok(finite(loss, targets as u64, vec![("accuracy", correct / targets)]))
}
