//! What `nibble` asks a trainer to do with a finished run, and the lines that it answers with.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::i18n::Message;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum ExportFormat {
    /// Bit-packed safetensors, which `nibble eval` and `nibble predict` load
    Packed,
    /// ONNX, with the preprocessing and the labels
    Onnx,
}

impl ExportFormat {
    pub fn file_name(self) -> &'static str {
        match self {
            ExportFormat::Packed => crate::vision::PACKED_WEIGHTS,
            ExportFormat::Onnx => "model.onnx",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    /// A run's folder, or a packed file.
    pub result: PathBuf,
    pub device: String,
    pub action: Action,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Evaluate { data_path: String, split: Option<String> },
    Predict { data_path: String },
    Export { format: ExportFormat, output: PathBuf },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Result(Value),
    Warning(Message),
    Failed(Message),
}
