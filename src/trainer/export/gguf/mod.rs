//! Exports a decoder as a GGUF file, which llama.cpp and Ollama load.

mod arrangement;
mod container;
mod metadata;
mod modelfile;
mod tensors;
mod vocabulary;

pub use metadata::describe;
pub use tensors::{Contents, write};

pub const MODELFILE: &str = "Modelfile";
