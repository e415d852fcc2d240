//! The formats that a trained model can be exported in, and which of them suit a job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Modality, Params};
use crate::msg;
use crate::util::i18n::Message;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum ExportFormat {
    /// Writes the LoRA adapter alone, for PEFT
    Adapter,
    /// Writes one float model, for transformers
    Merged,
    /// Writes the merged model, quantized again by bitsandbytes at the run's width
    Bnb,
    /// Writes the weights as they were trained, at their real size, for Nibble
    Packed,
    /// Writes a model for llama.cpp, with a Modelfile for Ollama
    Gguf,
    /// Writes a low-bit model for vLLM and transformers
    CompressedTensors,
    /// Writes an image model with its preprocessing and labels
    Onnx,
}

impl ExportFormat {
    pub fn all_for(params: &Params) -> Vec<ExportFormat> {
        let all = <ExportFormat as clap::ValueEnum>::value_variants().iter().copied();
        all.filter(|format| format.unsupported_reason(params).is_none()).collect()
    }

    pub fn merges(self) -> bool {
        match self {
            ExportFormat::Merged
            | ExportFormat::Bnb
            | ExportFormat::Gguf
            | ExportFormat::CompressedTensors => true,
            ExportFormat::Adapter | ExportFormat::Packed | ExportFormat::Onnx => false,
        }
    }

    /// Returns the reason why this job cannot be exported in this format, if there is one.
    pub fn unsupported_reason(self, params: &Params) -> Option<Message> {
        let spec = params.job.task.spec();
        let has_adapter = params.leaves_adapter();
        let suits_task = spec.exports.contains(&self);
        if !suits_task && spec.modality == Modality::Table {
            return Some(msg!("export-not-for-tables"));
        }
        match self {
            ExportFormat::Adapter | ExportFormat::Bnb if !has_adapter => {
                Some(msg!("export-needs-adapter"))
            }
            ExportFormat::Bnb if ![4, 8].contains(&params.quantization.quant_bits) => {
                Some(msg!("export-needs-width"))
            }
            ExportFormat::Gguf | ExportFormat::CompressedTensors => {
                (!suits_task).then(|| msg!("export-needs-language-model"))
            }
            ExportFormat::Onnx => (!suits_task).then(|| msg!("export-needs-images")),
            ExportFormat::Adapter
            | ExportFormat::Bnb
            | ExportFormat::Merged
            | ExportFormat::Packed => None,
        }
    }
}
