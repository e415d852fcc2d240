//! Reads a base model's files and configuration, without libtorch.

mod adapter;
pub mod architecture;
mod base;
pub mod checkpoint_header;
mod config;
pub mod embedder;
mod families;
mod head_rows;
pub mod layer_spec;
mod linear_weights;
mod location;
pub mod low_bit;
pub mod rope;
pub(crate) mod setting;
mod source;
pub mod stored_quantization;
mod tensor_file;
pub mod vision;
mod vision_base;
mod wrappers;

pub use adapter::{ADAPTER_WEIGHTS, Adapter, PEFT_PREFIX};
pub use base::BaseModel;
pub use config::TextConfig;
pub use head_rows::HeadRows;
pub use linear_weights::LinearWeight;
pub use location::{MANIFEST, ModelLocation, result_folder, run_at_checkpoint};
pub use source::{ModelSource, PREPROCESSOR};
pub use stored_quantization::GGML_BLOCKS;
pub use tensor_file::{TensorFile, find_tensor, modern_name};
pub use vision_base::VisionBaseModel;
pub use wrappers::Wrapper;

/// The file in which a sentence embedder that was trained on labelled pairs names their classes.
pub const PAIR_CLASSES: &str = "pair_classes.json";
