//! The low-bit weight formats of llama.cpp and of compressed-tensors, without libtorch: their
//! grids, rounding to them, their byte layouts, and which tensor gets which grid.

pub mod bitstream;
mod ggml;
mod grid;
mod rounding;
mod target;

pub use ggml::GgmlType;
pub use grid::{Grid, GridMatrix, GridRow, GridSpec, Levels, Offsets};
pub use rounding::ErrorFeedback;
pub use target::{Layout, Target};
