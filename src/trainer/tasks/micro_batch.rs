//! Micro-batches: the rows that go through the model at once.
//!
//! A step's rows are cut into as many micro-batches as memory requires, and their gradients are
//! accumulated.

use nibble::data::tokenize::Tokenized;
use nibble::params::Augment;
use nibble::util::i18n::Message;
use rand_chacha::ChaCha8Rng;

use crate::runtime::distributed::RankShard;

/// The most rows and tokens in one micro-batch. A single row is allowed whatever its length.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct MicroBatchLimits {
    pub rows: usize,
    pub tokens: usize,
}

impl MicroBatchLimits {
    pub fn min(self, other: MicroBatchLimits) -> MicroBatchLimits {
        MicroBatchLimits { rows: self.rows.min(other.rows), tokens: self.tokens.min(other.tokens) }
    }

    /// Cuts rows into micro-batches in order, filling each as far as both limits allow.
    pub(super) fn cut_micro_batches<'r>(self, rows: &[&'r Tokenized]) -> Vec<Vec<&'r Tokenized>> {
        let mut micro_batches: Vec<Vec<_>> = Vec::new();
        let mut tokens = 0;
        for &row in rows {
            match micro_batches.last_mut() {
                Some(last) if last.len() < self.rows && tokens + row.ids.len() <= self.tokens => {
                    last.push(row)
                }
                _ => {
                    micro_batches.push(vec![row]);
                    tokens = 0;
                }
            }
            tokens += row.ids.len();
        }
        micro_batches
    }
}

/// The data augmentation of one step's training rows.
pub struct Augmentation {
    pub augment: Augment,
    pub stream: ChaCha8Rng,
    /// The micro-batches of this rank. The other ranks' are only counted, so their images are not
    /// decoded.
    pub shard: RankShard,
}

/// A micro-batch. It lives on the host, so that the data loader's threads can prepare it.
pub trait MicroBatch: Sized + Send {
    type Row: Sync;

    /// Cuts rows into micro-batches, in order.
    fn collate(
        rows: &[&Self::Row],
        limits: MicroBatchLimits,
        augmentation: Option<Augmentation>,
    ) -> Result<Vec<Self>, Message>;

    /// Returns the number of tokens, or 0 where the rows are not text.
    fn tokens(&self) -> u64;

    /// Returns the number of targets, by which the summed loss is divided.
    fn targets(&self) -> u64;
}
