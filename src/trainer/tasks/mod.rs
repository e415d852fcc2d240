//! What the training loop asks of a task.

mod causal_lm;
mod generate;
pub mod images;
mod labelled_text;
pub mod objectives;
mod scoring;
pub mod tabular;

use std::path::Path;

use anyhow::Result;
use nibble::data::tokenize::Tokenized;
use nibble::params::Augment;
use nibble::protocol::{Metrics, Sample, Summary};
use nibble::util::i18n::Message;
use rand_chacha::ChaCha8Rng;
use tch::Tensor;

use crate::layers::Pass;
use crate::runtime::distributed::{ProcessGroup, RankShard};
use crate::runtime::reporter::Reporter;
pub use causal_lm::{CausalLm, Packed};
pub use generate::{Continuation, Sampling};
pub use labelled_text::LabelledText;
pub use scoring::{finite, mean_scores};

/// How much may go through the model at once. One row always may.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct MicroBatchLimits {
    pub rows: usize,
    pub tokens: usize,
}

impl MicroBatchLimits {
    pub fn least(self, other: MicroBatchLimits) -> MicroBatchLimits {
        MicroBatchLimits { rows: self.rows.min(other.rows), tokens: self.tokens.min(other.tokens) }
    }

    /// In order.
    fn micro_batches<'r>(self, rows: &[&'r Tokenized]) -> Vec<Vec<&'r Tokenized>> {
        let (mut groups, mut tokens) = (Vec::<Vec<_>>::new(), 0);
        for &row in rows {
            match groups.last_mut().filter(|process_group| {
                process_group.len() < self.rows && tokens + row.ids.len() <= self.tokens
            }) {
                Some(process_group) => process_group.push(row),
                None => {
                    groups.push(vec![row]);
                    tokens = 0;
                }
            }
            tokens += row.ids.len();
        }
        groups
    }
}

/// How one step's training rows are varied.
pub struct Augmentation {
    pub augment: Augment,
    pub stream: ChaCha8Rng,
    /// The other batches are only counted, and need no pixels.
    pub share: RankShard,
}

/// What goes through the model at once. It lives on the host.
pub trait Batch: Sized + Send {
    type Row: Sync;

    /// Divides rows into batches, in order.
    fn collate(
        rows: &[&Self::Row],
        limits: MicroBatchLimits,
        variation: Option<Augmentation>,
    ) -> Result<Vec<Self>, Message>;

    /// 0 where the rows are not text.
    fn tokens(&self) -> u64;

    /// What the summed loss is divided by.
    fn targets(&self) -> u64;
}

pub type Row<T> = <<T as Task>::Batch as Batch>::Row;

pub trait Task {
    type Batch: Batch;

    /// What trains, by name.
    fn parameters(&self) -> &[(String, Tensor)];

    /// What a training pass changes without a gradient, by name.
    fn statistics(&self) -> &[(String, Tensor)] {
        &[]
    }

    /// Brings the statistics up to date for an evaluation.
    fn calibrate(&self, _reporter: &Reporter) -> Result<()> {
        Ok(())
    }

    /// SLB's, at a step counted from 0.
    fn temperature(&self, _step: u64) -> Option<f64> {
        None
    }

    fn model_bytes(&self) -> u64;

    /// What a quantized model would need in float32, where the task knows it.
    fn float_bytes(&self) -> Option<u64> {
        None
    }

    /// For batches of at most this many rows.
    fn limits(&self, rows: usize) -> MicroBatchLimits;

    /// Summed over the batch's targets.
    fn loss(&self, batch: &Self::Batch, pass: Pass) -> Tensor;

    /// Of one row or more. Every rank of the group calls it with the same rows.
    fn evaluate(
        &self,
        rows: &[&Row<Self>],
        process_group: &ProcessGroup,
        reporter: &Reporter,
    ) -> Result<Metrics>;

    /// Outputs for a person to read, unless the job asks for none.
    fn sample(&self, step: u64, reporter: &Reporter) -> Result<Option<Sample>>;

    /// Writes the result into an empty folder.
    fn export(&self, folder: &Path, summary: &Summary) -> Result<()>;
}
