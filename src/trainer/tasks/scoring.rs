//! A model's mean scores on some rows.

use anyhow::Result;
use nibble::run::Metrics;
use tch::{Device, Kind, Tensor};

use super::{Batch, Limits};
use crate::layers::Score;

/// `score` is also told how many rows are done.
pub fn mean_scores<B: Batch>(
    rows: &[&B::Row],
    limits: Limits,
    device: Device,
    score: impl Fn(&B, usize) -> Result<Score>,
) -> Result<Metrics> {
    let _no_grad = tch::no_grad_guard();
    let mut sums = Tensor::zeros([2], (Kind::Double, device));
    let mut targets = 0;
    for (index, group) in rows.chunks(limits.rows).enumerate() {
        for batch in B::collate(group, limits, None)? {
            let Score { loss, correct } = score(&batch, index * limits.rows)?;
            sums += Tensor::stack(&[loss, correct], 0);
            targets += batch.targets();
        }
    }
    let means = Vec::<f64>::try_from(sums / targets as f64)?;
    let figures = [("loss", means[0]), ("accuracy", means[1]), ("targets", targets as f64)];
    let finite = figures.into_iter().filter(|(_, value)| value.is_finite());
    Ok(finite.map(|(name, value)| (name.to_owned(), value)).collect())
}
