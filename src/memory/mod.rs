//! How much memory a job will take, from its model's configuration and its rows' lengths. The trainer plans by the
//! same figures, so the two agree on how a step is split.

mod images;
mod table;
mod text;

use crate::params::{OptimizerKind, Params, QuantMethod};
use crate::precision::DeviceDtypes;
use crate::run::{Gpu, Hardware};
pub use images::{ImagePlan, images_at_once};
pub use table::table_peak;
pub use text::TextPlan;

const MIB: f64 = (1 << 20) as f64;
const FLOAT: f64 = 4.0;
/// The longest rows that are remembered. A batch with more is taken to fill up with the shortest of them.
const LONGEST_KEPT: usize = 1024;

/// The device that a job runs on.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// On a GPU, this leaves out the memory that other programs hold.
    pub bytes: u64,
    pub is_gpu: bool,
    pub dtypes: DeviceDtypes,
    /// What a trainer holds there whatever the job: libtorch itself on a CPU, and cuBLAS's workspaces on a GPU.
    idle_bytes: u64,
}

impl Room {
    pub fn new(hardware: &Hardware, gpu: Option<usize>) -> Room {
        match gpu.map(|index| &hardware.gpus[index]) {
            Some(card) => Room {
                bytes: card.free_mib() << 20,
                is_gpu: true,
                dtypes: DeviceDtypes::of_gpu(card.compute_major),
                idle_bytes: cublas_workspace_bytes(card),
            },
            None => Room {
                bytes: hardware.memory_mib << 20,
                is_gpu: false,
                dtypes: DeviceDtypes::CPU,
                idle_bytes: hardware.idle_mib << 20,
            },
        }
    }

    /// Returns the peak that a run reports. On a GPU, that leaves out what the trainer keeps on the host.
    fn peak(self, device_bytes: f64, host_bytes: f64) -> u64 {
        self.idle_bytes + (device_bytes + if self.is_gpu { 0.0 } else { host_bytes }) as u64
    }

    /// The rest is for the system, or on a GPU for CUDA itself and its allocator's gaps.
    pub fn holds(self, bytes: u64) -> bool {
        bytes <= self.bytes / 10 * 9
    }
}

/// libtorch allocates a workspace for the thread of the forward pass, and one for the thread of the backward pass.
/// Hopper gets 32 MiB for each, and other cards 8 MiB.
fn cublas_workspace_bytes(card: &Gpu) -> u64 {
    2 * if card.compute_major == 9 { 33 << 20 } else { 10 << 20 }
}

/// How long a part's rows are, in tokens.
#[derive(Clone, Debug)]
pub struct Lengths {
    pub rows: usize,
    pub mean: f64,
    /// Longest first.
    longest: Vec<usize>,
}

impl Lengths {
    pub fn new(rows: usize, mean: f64, known: impl Iterator<Item = usize>) -> Lengths {
        let mut longest = Vec::from_iter(known);
        longest.sort_unstable_by(|a, b| b.cmp(a));
        longest.truncate(LONGEST_KEPT);
        Lengths { rows, mean, longest }
    }

    /// The most tokens that go through the model at once. One row always may, whatever the budget.
    fn largest_pass(&self, batch_rows: usize, max_length: usize, budget: usize) -> usize {
        let filler = std::iter::repeat(self.longest.last()).flatten();
        let batch =
            self.longest.iter().chain(filler).take(batch_rows.min(self.rows)).map(|&length| length.min(max_length));
        batch.clone().sum::<usize>().min(budget).max(batch.max().unwrap_or(0))
    }
}

/// What each number that trains takes: itself, its gradient, the optimizer's moments and its average.
fn bytes_per_trained(params: &Params) -> f64 {
    let moments = match params.training.optimizer {
        OptimizerKind::AdamW => 2.0 * FLOAT,
        OptimizerKind::AdamW8Bit => 2.0,
        OptimizerKind::Sgd => FLOAT,
    };
    2.0 * FLOAT + moments + if params.ema.ema { FLOAT } else { 0.0 }
}

/// Of each weight of the frozen layer at `path`, scales included.
fn bytes_per_frozen(params: &Params, path: &str, stored_bytes: f64) -> f64 {
    let settings = &params.quantization;
    let codes = f64::from(settings.quant_bits) / 8.0;
    match settings.quant_method.filter(|_| !settings.skips(path)) {
        None | Some(QuantMethod::Slb) => stored_bytes,
        Some(QuantMethod::Bnb) if settings.quant_bits == 8 => codes,
        Some(QuantMethod::Bnb) => codes + if settings.bnb_4bit_use_double_quant { 1.0 } else { FLOAT } / 64.0,
        Some(QuantMethod::Hqq) => codes + 4.0 / f64::from(settings.hqq_group_size),
    }
}

/// The numbers in the adapter of a linear layer, if it has one.
fn adapter_size(params: &Params, path: &str, inputs: f64, outputs: f64) -> f64 {
    let size =
        f64::from(params.tuning.lora_rank) * (inputs + outputs) + if params.tuning.use_dora { outputs } else { 0.0 };
    if params.tuning.adapts(path) { size } else { 0.0 }
}
