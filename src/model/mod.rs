//! A base model's files and configuration, without libtorch.

mod adapter;
mod config;
mod head_rows;
pub(crate) mod setting;
mod source;
mod tensor_file;

pub use adapter::{ADAPTER_WEIGHTS, Adapter, PEFT_PREFIX};
pub use config::{DecoderConfig, Family, RopeScaling};
pub use head_rows::HeadRows;
pub use source::ModelSource;
pub use tensor_file::{TensorFile, find_tensor};
