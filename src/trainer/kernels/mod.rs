//! The fused kernels for the CPU and CUDA.
//!
//! Each has a reference implementation in plain tensor operations, which any device runs as
//! `Kernels::Portable`. The parity checks in `parity.rs` compare the two.

mod assignment;
mod attention;
mod convolution;
pub mod cpu;
mod cross_entropy;
pub mod cuda;
mod delta_rule;
pub mod four_bit;
mod grid;
mod norm;
mod packed;
mod rotary;
mod scaled;
mod swiglu;

pub use assignment::assign;
pub use attention::{HeadLayout, SeqLens};
pub use convolution::causal_convolution;
pub use cpu::Simd;
pub use cross_entropy::cross_entropy;
pub use cuda::Cuda;
pub use delta_rule::{DeltaHeads, delta_rule};
pub use grid::PackedGrid;
pub use norm::rms_norm;
pub use packed::{NestedScales, Packed, Plane};
pub use rotary::Rotation;
pub use scaled::{CodeType, PackedScaled};
pub use swiglu::{Gating, swiglu};

/// The implementation of the kernels that runs.
#[derive(Clone, Copy)]
pub enum Kernels {
    Cpu(Simd),
    Cuda(Cuda),
    Portable,
}

/// A kernel that can fall back to its reference implementation independently of the others.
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
    /// Returns the fastest kernels that this processor runs.
    pub fn for_cpu() -> Kernels {
        Simd::available().last().map_or(Kernels::Portable, Kernels::Cpu)
    }

    /// Returns the implementation that runs `kernel`, which is the reference if its CUDA form is
    /// disabled.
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

/// Returns the number of rows, and the length of the last axis.
fn rows_of(tensor: &tch::Tensor) -> (usize, usize) {
    let width = *tensor.size().last().expect("it has an axis") as usize;
    (tensor.numel() / width, width)
}
