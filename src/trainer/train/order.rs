//! Which rows each step takes. It follows from the seed and the step alone.

use std::ops::Range;
use std::sync::mpsc::sync_channel;
use std::thread::Scope;

use nibble::params::Params;
use nibble::util::i18n::Message;
use nibble::util::random;

use crate::runtime::distributed::RankShard;
use crate::tasks::{Augmentation, Batch, MicroBatchLimits};

/// How many steps each worker prepares ahead.
const STEPS_AHEAD: usize = 2;

pub struct Order<'a, B: Batch> {
    rows: &'a [B::Row],
    params: &'a Params,
    limits: MicroBatchLimits,
    share: RankShard,
    /// The epoch last asked for, and its order of rows.
    epoch: Option<(u64, Vec<usize>)>,
}

impl<'a, B: Batch + 'a> Order<'a, B> {
    pub fn new(
        rows: &'a [B::Row],
        params: &'a Params,
        limits: MicroBatchLimits,
        share: RankShard,
    ) -> Self {
        Order { rows, params, limits, share, epoch: None }
    }

    /// Each step's batches. `num_workers` threads take the steps in turn, so their number cannot change the order.
    pub fn prefetched<'scope>(
        mut self,
        steps: Range<u64>,
        scope: &'scope Scope<'scope, '_>,
    ) -> Box<dyn Iterator<Item = Result<Vec<B>, Message>> + 'scope>
    where
        'a: 'scope,
    {
        let workers = self.params.data.num_workers as usize;
        if workers == 0 {
            return Box::new(steps.map(move |step| self.batches(step)));
        }
        let start = |worker: usize| {
            let (sender, receiver) = sync_channel(STEPS_AHEAD);
            let (mut order, mut own_steps) = (
                Order::new(self.rows, self.params, self.limits, self.share),
                steps.clone().skip(worker).step_by(workers),
            );
            let thread = std::thread::Builder::new().name(format!("prefetch-{worker}"));
            let work =
                move || own_steps.try_for_each(|step| sender.send(order.batches(step))).is_ok();
            thread.spawn_scoped(scope, work).expect("a thread for prefetching");
            receiver
        };
        let receivers: Vec<_> = (0..workers).map(start).collect();
        Box::new(steps.enumerate().map(move |(turn, _)| {
            receivers[turn % workers].recv().expect("a worker for each step")
        }))
    }

    /// `step` counts from 0.
    fn batches(&mut self, step: u64) -> Result<Vec<B>, Message> {
        let Order { rows, params, limits, share, .. } = *self;
        let steps_per_epoch = params.steps_per_epoch(rows.len());
        let epoch = step / steps_per_epoch;
        self.epoch.take_if(|(known, _)| *known != epoch);
        let (_, order) = self.epoch.get_or_insert_with(|| {
            let stream = random::stream(params.job.seed.into(), "shuffle", epoch);
            (
                epoch,
                if params.data.shuffle {
                    random::permutation(rows.len(), stream)
                } else {
                    (0..rows.len()).collect()
                },
            )
        });
        let per_step = params.rows_per_step(rows.len());
        let chosen = order[(step % steps_per_epoch) as usize * per_step..].iter().take(per_step);
        let variation = Augmentation {
            augment: params.data.augment,
            stream: random::stream(params.job.seed.into(), "augment", step),
            share,
        };
        B::collate(&chosen.map(|&index| &rows[index]).collect::<Vec<_>>(), limits, Some(variation))
    }
}
