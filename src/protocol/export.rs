//! Describes a request to export a finished run, and its result.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::msg;
use crate::params::{ExportFormat, Params, Tuner};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::list;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "snake_case")]
pub enum GgufType {
    #[default]
    F16,
    Q8_0,
    Q4_0,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum MergeInto {
    /// Merges into the base as it was quantized in training, which the adapter has learnt to suit
    Dequantized,
    /// Merges into the base's original float weights
    Original,
}

/// Returns a value as a user would type it.
pub fn typed(value: impl Serialize) -> String {
    crate::params::plain(&serde_json::json!(value))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct ExportRequest {
    #[arg(long, ignore_case = true)]
    pub format: ExportFormat,
    /// Sets the weight type of a gguf export [default: f16]
    #[arg(long, alias = "gguf_type", ignore_case = true)]
    pub gguf_type: Option<GgufType>,
    /// Chooses the base to merge into [default: dequantized for merged and gguf, original for bnb]
    #[arg(long, alias = "merge_into", ignore_case = true)]
    pub merge_into: Option<MergeInto>,
}

/// Describes a finished export.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Exported {
    #[serde(flatten)]
    pub request: ExportRequest,
    /// This is the model's file, or its folder where it has several.
    pub path: PathBuf,
    pub bytes: u64,
    /// A model that was quantized again has its loss checked.
    pub check: Option<LossCheck>,
}

/// Compares the export's loss with the run's, on the same rows of the run's final evaluation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LossCheck {
    pub rows: usize,
    pub loss: f64,
    pub run_loss: f64,
}

impl ExportRequest {
    /// Validates the request, fills in the options that apply to this run, and drops the others.
    pub fn settle(self, params: &Params) -> Result<ExportRequest, FieldError> {
        let ExportRequest { format, gguf_type, merge_into } = self;
        if let Some(reason) = format.unsupported_reason(params) {
            let others = list(ExportFormat::all_for(params).into_iter().map(typed));
            return Err(msg!("export-unsuited", reason = reason, others = others)).at("format");
        }
        if gguf_type.is_some() && format != ExportFormat::Gguf {
            return Err(msg!("export-option-idle", name = "gguf_type", formats = "gguf"))
                .at("gguf_type");
        }
        if merge_into.is_some() && !format.merges() {
            return Err(msg!(
                "export-option-idle",
                name = "merge_into",
                formats = "merged, bnb, gguf"
            ))
            .at("merge_into");
        }
        let has_two_bases =
            params.tuning.tuner == Tuner::Lora && params.quantization.quant_bits > 0;
        // Dequantized weights lie on the quantizer's levels, and quantizing again would round most
        // updates back there.
        let usual =
            if format == ExportFormat::Bnb { MergeInto::Original } else { MergeInto::Dequantized };
        Ok(ExportRequest {
            format,
            gguf_type: (format == ExportFormat::Gguf).then(|| gguf_type.unwrap_or_default()),
            merge_into: (format.merges() && has_two_bases).then(|| merge_into.unwrap_or(usual)),
        })
    }

    pub fn is_into_original(self) -> bool {
        self.merge_into == Some(MergeInto::Original)
    }

    /// Returns the export's name, such as `gguf-q8_0-original`.
    pub fn name(self) -> String {
        let options = self
            .gguf_type
            .map(typed)
            .into_iter()
            .chain(self.is_into_original().then(|| "original".into()));
        Vec::from_iter([typed(self.format)].into_iter().chain(options)).join("-")
    }

    /// Returns the model's file name, or `None` for a model that is a folder.
    pub fn file_name(self, params: &Params) -> Option<String> {
        match self.format {
            ExportFormat::Packed if params.quantization.is_slb() && params.job.task.is_vision() => {
                Some(crate::protocol::PACKED_WEIGHTS.to_owned())
            }
            ExportFormat::Gguf => {
                Some(format!("model-{}.gguf", typed(self.gguf_type.unwrap_or_default())))
            }
            ExportFormat::Onnx => Some("model.onnx".to_owned()),
            ExportFormat::Adapter
            | ExportFormat::Merged
            | ExportFormat::Bnb
            | ExportFormat::Packed => None,
        }
    }
}
