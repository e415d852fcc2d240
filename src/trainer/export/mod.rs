//! Converts a trained model to the formats of `nibble export`.

mod card;
mod check;
mod checkpoint;
mod convert;
mod destination;
mod gguf;
mod merge;
pub mod onnx;
mod write;

pub use convert::convert;
pub use destination::Scratch;
