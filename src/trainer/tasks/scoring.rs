//! Turns summed losses into an evaluation's metrics.

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::metrics::MetricList;
use nibble::protocol::Metrics;

use super::causal_lm::PackedMicroBatch;
use super::objectives::OnRowProgress;
use super::{MicroBatch, MicroBatchLimits};
use crate::layers::{Pass, Score};
use crate::models::Decoder;
use crate::runtime::distributed::{ExactF64, ProcessGroup};

/// Returns the mean loss, the number of targets and the other metrics, without any that is not
/// finite. `loss` is summed over the targets.
pub fn finite_metrics(loss: f64, targets: u64, others: MetricList) -> Metrics {
    let figures =
        [("loss", loss / targets as f64), ("targets", targets as f64)].into_iter().chain(others);
    figures
        .filter(|(_, value)| value.is_finite())
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// Returns the mean loss and the accuracy of next-token prediction, sharded over the ranks.
pub fn evaluate_next_token(
    (decoder, pass): (&Decoder, Pass),
    rows: &[&Tokenized],
    limits: MicroBatchLimits,
    process_group: &ProcessGroup,
    on_progress: OnRowProgress,
) -> Result<Metrics> {
    let _no_grad = tch::no_grad_guard();
    let chunks = process_group.map_sharded(rows, limits.rows, |done, chunk| {
        let score = |micro_batch: PackedMicroBatch| {
            on_progress(done as u64, rows.len() as u64)?;
            let Score { loss, correct } = micro_batch.score(decoder, pass);
            Ok([loss.double_value(&[]), correct.double_value(&[]), micro_batch.targets() as f64]
                .map(ExactF64::new))
        };
        PackedMicroBatch::collate(chunk, limits, None)?
            .into_iter()
            .map(score)
            .collect::<Result<Vec<_>>>()
    })?;
    let [loss, correct, targets] = [0, 1, 2]
        .map(|at| chunks.iter().flatten().map(|micro_batch| micro_batch[at].get()).sum::<f64>());
    Ok(finite_metrics(loss, targets as u64, vec![("accuracy", correct / targets)]))
}
