//! A base model's files and configuration, without libtorch.

mod adapter;
mod base;
mod config;
mod family;
mod head_rows;
mod renamed;
pub(crate) mod setting;
mod source;
mod tensor_file;
pub mod vision;
mod vision_base;

pub use adapter::{ADAPTER_WEIGHTS, Adapter, PEFT_PREFIX};
pub use base::BaseModel;
pub use config::{RopeScaling, T5Config, TextConfig};
pub use family::Family;
pub use head_rows::HeadRows;
pub use source::ModelSource;
pub use tensor_file::{TensorFile, find_tensor, modern_name};
pub use vision_base::VisionBaseModel;

/// Beside a sentence embedder that was trained on classes of pairs: their names.
pub const PAIR_CLASSES: &str = "pair_classes.json";
