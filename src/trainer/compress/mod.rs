//! Calibration, which puts a float decoder's weights on low-bit grids so that its outputs on some
//! rows of data change as little as possible.

mod block;
mod calibrate;
mod files;
mod solver;

pub use calibrate::{Calibration, evenly_spaced, shard_paths, spread_rows};
pub use files::{write_model, write_tensors};
