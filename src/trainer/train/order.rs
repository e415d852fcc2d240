//! Which rows each step takes. It follows from the seed and the step alone.

use nibble::params::Params;
use nibble::random;

use crate::tasks::{Batch, Limits};

pub struct Order<'a, B: Batch> {
    rows: &'a [B::Row],
    params: &'a Params,
    limits: Limits,
    /// The epoch last asked for, and its order of rows.
    epoch: Option<(u64, Vec<usize>)>,
}

impl<'a, B: Batch> Order<'a, B> {
    pub fn new(rows: &'a [B::Row], params: &'a Params, limits: Limits) -> Self {
        Order { rows, params, limits, epoch: None }
    }

    /// `step` counts from 0.
    pub fn batches(&mut self, step: u64) -> Vec<B> {
        let Order { rows, params, limits, .. } = *self;
        let steps_per_epoch = params.steps_per_epoch(rows.len());
        let epoch = step / steps_per_epoch;
        self.epoch.take_if(|(known, _)| *known != epoch);
        let (_, order) = self.epoch.get_or_insert_with(|| {
            let stream = random::stream(params.job.seed.into(), "shuffle", epoch);
            (
                epoch,
                if params.data.shuffle { random::permutation(rows.len(), stream) } else { (0..rows.len()).collect() },
            )
        });
        let per_step = params.training.rows_per_step();
        let chosen = order[(step % steps_per_epoch) as usize * per_step..].iter().take(per_step);
        B::collate(&chosen.map(|&index| &rows[index]).collect::<Vec<_>>(), limits)
    }
}
