//! What the training loop asks of a task.

mod causal_lm;
mod generate;

use std::path::Path;

use anyhow::Result;
use nibble::run::{Sample, Summary};
use tch::Tensor;

use crate::layers::{Pass, Score};
use crate::reporter::Reporter;
pub use causal_lm::CausalLm;

/// How much may go through the model at once. One row always may.
#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub tokens: usize,
}

/// What goes through the model at once. It lives on the host.
pub trait Batch: Sized + Send {
    type Row: Sync;

    /// Divides rows into batches, in order.
    fn collate(rows: &[&Self::Row], limits: Limits) -> Vec<Self>;

    fn tokens(&self) -> u64;

    /// What the summed loss is divided by.
    fn targets(&self) -> u64;
}

pub type Row<T> = <<T as Task>::Batch as Batch>::Row;

pub trait Task {
    type Batch: Batch;

    /// What trains, by name.
    fn parameters(&self) -> &[(String, Tensor)];

    fn model_bytes(&self) -> u64;

    fn token_budget(&self) -> usize;

    fn score(&self, batch: &Self::Batch, pass: Pass) -> Score;

    /// Outputs for a person to read, unless the job asks for none.
    fn sample(&self, step: u64, reporter: &Reporter) -> Result<Option<Sample>>;

    /// Writes the result into an empty folder.
    fn export(&self, folder: &Path, summary: &Summary) -> Result<()>;
}
