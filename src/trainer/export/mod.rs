//! Converts a trained model to the formats of `nibble export`.

mod card;
mod checkpoint;
mod convert;
mod destination;
mod gguf;
pub mod onnx;
mod safetensors_writer;

pub use convert::convert;
