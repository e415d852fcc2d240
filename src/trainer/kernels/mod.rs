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
mod kv_cache;
mod norm;
mod packed;
mod rotary;
mod row_selection;
mod scaled;
mod swiglu;

pub use assignment::assign;
pub use attention::{HeadLayout, SeqLens};
pub use convolution::causal_convolution;
pub use cpu::{NativeBf16, Simd};
pub use cross_entropy::cross_entropy;
pub use cuda::Cuda;
pub use delta_rule::{DeltaHeads, delta_rule};
pub use grid::PackedGrid;
pub use kv_cache::KeyValues;
pub use norm::{add_and_rms_norm, rms_norm};
pub use packed::{NestedScales, Packed, Plane};
pub use rotary::Rotation;
pub use row_selection::RowSelection;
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
    Matvec,
    Norm,
    Rotary,
    Swiglu,
    Attention,
    CachedAttention,
    RowSelection,
    CrossEntropy,
    Assignment,
}

impl Kernels {
    /// Returns the fastest kernels that this processor runs.
    pub fn for_cpu() -> Kernels {
        Simd::available().last().map_or(Kernels::Portable, Kernels::Cpu)
    }

    /// Returns the implementations that can run on this processor, the fastest last.
    pub fn all_for_cpu() -> impl Iterator<Item = Kernels> {
        [Kernels::Portable].into_iter().chain(Simd::available().map(Kernels::Cpu))
    }

    /// Returns the implementation for the CPU that `NIBBLE_KERNELS` names, or else the fastest.
    pub fn chosen_for_cpu() -> Kernels {
        let name = nibble::util::env::env_var("NIBBLE_KERNELS");
        let named = Kernels::all_for_cpu().find(|kernels| Some(kernels.name()) == name.as_deref());
        named.unwrap_or_else(Kernels::for_cpu)
    }

    /// Returns what multiplies in bf16, if these are a CPU's kernels and anything does.
    pub fn native_bf16(self) -> Option<NativeBf16> {
        match self {
            Kernels::Cpu(simd) => simd.bf16(),
            Kernels::Cuda(_) | Kernels::Portable => None,
        }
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
    let layout = crate::ffi::layout(tensor);
    let width = match layout.axes {
        axes @ (1 | 2) => layout.sizes[axes - 1],
        _ => *tensor.size().last().expect("it has an axis") as usize,
    };
    (layout.elements / width, width)
}
