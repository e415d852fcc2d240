//! Hot loops. Each has a portable twin in plain tensor operations, which any device runs, and fused forms for the CPU and
//! CUDA, where attention is libtorch's flash attention. `twins.rs` holds them together.

mod assignment;
mod attention;
pub mod cpu;
mod cross_entropy;
pub mod cuda;
pub mod four_bit;
mod norm;
mod packed;
mod rotary;
mod swiglu;

pub use assignment::assign;
pub use attention::{HeadLayout, RowLengths};
pub use cpu::Simd;
pub use cross_entropy::cross_entropy;
pub use cuda::Cuda;
pub use norm::rms_norm;
pub use packed::{NestedScales, Packed, Plane};
pub use rotary::Rotation;
pub use swiglu::swiglu;

/// Which form of the kernels runs.
#[derive(Clone, Copy)]
pub enum Kernels {
    Cpu(Simd),
    Cuda(Cuda),
    Portable,
}

/// What can be sent back to its twin on its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Dequantize,
    Norm,
    Rotary,
    Swiglu,
    Attention,
    CrossEntropy,
    Assignment,
}

impl Kernels {
    /// The fastest that this processor runs.
    pub fn for_cpu() -> Kernels {
        Simd::available().last().map_or(Kernels::Portable, Kernels::Cpu)
    }

    pub fn of(self, kernel: Kernel) -> Kernels {
        match self {
            Kernels::Cuda(cuda) if !cuda.runs(kernel) => Kernels::Portable,
            kernels => kernels,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Kernels::Cpu(simd) => simd.name(),
            Kernels::Cuda(_) => "cuda",
            Kernels::Portable => "portable",
        }
    }
}

/// The number of rows, and the length of the last axis.
fn rows_of(tensor: &tch::Tensor) -> (usize, usize) {
    let width = *tensor.size().last().expect("it has an axis") as usize;
    (tensor.numel() / width, width)
}
