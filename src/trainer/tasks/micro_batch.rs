//! Micro-batches: the rows that go through the model at once.
//!
//! A step's rows are cut into as many micro-batches as memory requires, and their gradients are
//! accumulated.

use nibble::data::tokenize::Tokenized;
use nibble::params::Augment;
use nibble::util::i18n::Message;
use rand_chacha::ChaCha8Rng;

use crate::layers::shared_length;
use crate::runtime::distributed::RankShard;

/// The most rows and tokens in one micro-batch. A single row is allowed whatever its length.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct MicroBatchLimits {
    pub rows: usize,
    pub tokens: usize,
    /// Where rows begin alike, this many repeated tokens count as one. It is 1 if nothing is shared.
    pub repeats_per_token: usize,
}

impl MicroBatchLimits {
    pub fn min(self, other: MicroBatchLimits) -> MicroBatchLimits {
        MicroBatchLimits {
            rows: self.rows.min(other.rows),
            tokens: self.tokens.min(other.tokens),
            ..self
        }
    }

    /// Cuts rows into micro-batches in order, filling each as far as both limits allow.
    pub(super) fn cut_micro_batches<'r>(self, rows: &[&'r Tokenized]) -> Vec<Vec<&'r Tokenized>> {
        let mut micro_batches: Vec<Vec<_>> = Vec::new();
        let (mut tokens, mut sequences) = (0, Vec::new());
        // This appends the row's sequences, and returns what they count against the limit.
        let add = |row: &'r Tokenized, sequences: &mut Vec<&'r [u32]>| {
            let mut count = row.ids.len();
            for span in row.sequences().into_iter().filter(|_| self.repeats_per_token > 1) {
                let own = &row.ids[span.start as usize..span.end as usize];
                let (shared, _) = shared_length(own, sequences);
                count -= shared - shared.div_ceil(self.repeats_per_token);
                sequences.push(own);
            }
            count
        };
        for &row in rows {
            tokens += add(row, &mut sequences);
            match micro_batches.last_mut() {
                Some(last) if last.len() < self.rows && tokens <= self.tokens => last.push(row),
                _ => {
                    micro_batches.push(vec![row]);
                    sequences.clear();
                    tokens = add(row, &mut sequences);
                }
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_with_a_long_prefix_in_common_fit_one_micro_batch() {
        let rows = Vec::from_iter(
            (0..5).map(|row| Tokenized::new([vec![9; 40], vec![row; 10]].concat(), [])),
        );
        let sizes = |repeats_per_token| {
            let limits = MicroBatchLimits { rows: 8, tokens: 99, repeats_per_token };
            Vec::from_iter(limits.cut_micro_batches(&Vec::from_iter(&rows)).iter().map(Vec::len))
        };
        assert_eq!([sizes(1), sizes(4)], [vec![1; 5], vec![3, 2]]);
    }
}
