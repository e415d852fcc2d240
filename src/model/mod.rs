//! A base model's files and configuration, without libtorch.

mod config;
mod source;
mod tensor_file;

pub use config::{DecoderConfig, Family, RopeScaling};
pub use source::ModelSource;
pub use tensor_file::TensorFile;
