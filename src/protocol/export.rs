//! Describes a request to export a finished run, and its result.

use std::path::PathBuf;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::msg;
use crate::params::{ExportFormat, GgufType, Params, QuantMethod};
use crate::util::error::{AtField, FieldError};
use crate::util::i18n::list;

/// The width of a compressed-tensors export of a run that was not calibrated for one.
const DEFAULT_BITS: u8 = 4;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum MergeInto {
    /// Merges into the base as it was quantized in training, which the adapter has learnt to suit
    Dequantized,
    /// Merges into the base's original float weights
    Original,
    /// Scores both merges on the evaluation rows, and takes the better
    Best,
}

/// Returns a value as a user would type it.
pub fn typed(value: impl Serialize) -> String {
    crate::params::plain(&serde_json::json!(value))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct ExportRequest {
    #[arg(long, ignore_case = true)]
    pub format: ExportFormat,
    /// Sets the weight type of a gguf export [default: trained for a qat run, otherwise f16]
    #[arg(long, alias = "gguf_type", ignore_case = true)]
    pub gguf_type: Option<GgufType>,
    /// Sets the width of a compressed-tensors export [default: the run's for qat and gptq, otherwise 4]
    #[arg(long)]
    pub bits: Option<u8>,
    /// Chooses the base to merge into [default: dequantized for merged, f16, q8_0 and q4_0,
    /// original for bnb, otherwise best]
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
    /// This is the base that the adapter was merged into, which is never `best`.
    pub merged_into: Option<MergeInto>,
    /// A language model, and any model that bitsandbytes quantized again, is read back and scored.
    pub check: Option<LossCheck>,
}

/// Compares the export's loss with the run's, on the same rows of the run's final evaluation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LossCheck {
    pub rows: usize,
    pub loss: f64,
    pub run_loss: f64,
    /// This is the loss of the float model before training, where it could be measured.
    pub base_loss: Option<f64>,
}

impl LossCheck {
    pub fn is_worse_than_base(&self) -> bool {
        self.base_loss.is_some_and(|base_loss| self.loss > base_loss)
    }
}

impl ExportRequest {
    /// These are all the values that `bits` can have. [`Self::widths`] gives those of one run.
    pub const WIDTHS: [u8; 5] = [1, 2, 3, 4, 8];

    /// Returns a request for a format, with none of its options given.
    pub fn of(format: ExportFormat) -> ExportRequest {
        ExportRequest { format, gguf_type: None, bits: None, merge_into: None }
    }

    /// Validates the request, fills in the options that apply to this run, and drops the others.
    pub fn settle(self, params: &Params) -> Result<ExportRequest, FieldError> {
        let ExportRequest { format, gguf_type, bits, merge_into } = self;
        if let Some(reason) = format.unsupported_reason(params) {
            let others = list(ExportFormat::all_for(params).into_iter().map(typed));
            return Err(msg!("export-unsuited", reason = reason, others = others)).at("format");
        }
        let is_gguf = format == ExportFormat::Gguf;
        let has_width = format == ExportFormat::CompressedTensors;
        let options = [
            ("gguf_type", gguf_type.is_some() && !is_gguf, "gguf"),
            ("bits", bits.is_some() && !has_width, "compressed-tensors"),
            (
                "merge_into",
                merge_into.is_some() && !format.merges(),
                "merged, bnb, gguf, compressed-tensors",
            ),
        ];
        if let Some((name, _, formats)) = options.into_iter().find(|(_, is_idle, _)| *is_idle) {
            return Err(msg!("export-option-idle", name = name, formats = formats)).at(name);
        }

        let settings = &params.quantization;
        let trained_type = params.gguf_type();
        let gguf_type = match gguf_type {
            Some(GgufType::Trained) if trained_type.is_none() => {
                return Err(msg!("export-not-trained-for-gguf")).at("gguf_type");
            }
            _ if trained_type.is_some()
                && gguf_type.is_none_or(|own| Some(own) == trained_type) =>
            {
                GgufType::Trained
            }
            _ => gguf_type.unwrap_or_default(),
        };
        let gguf_types = ExportRequest::other_gguf_types(params);
        if gguf_type != GgufType::Trained && !gguf_types.contains(&gguf_type) {
            let choices = list(gguf_types.into_iter().map(typed));
            return Err(msg!("value-not-a-choice", value = typed(gguf_type), choices = choices))
                .at("gguf_type");
        }
        let widths = ExportRequest::widths(params);
        let own_width = params.calibrated_format().map(|_| settings.quant_bits);
        let bits = bits.or(own_width).unwrap_or(DEFAULT_BITS);
        if !widths.contains(&bits) {
            let (value, choices) = (bits.to_string(), list(widths));
            return Err(msg!("value-not-a-choice", value = value, choices = choices)).at("bits");
        }
        let request = ExportRequest {
            format,
            gguf_type: is_gguf.then_some(gguf_type),
            bits: has_width.then_some(bits),
            merge_into: None,
        };
        let has_two_bases = format.merges() && params.leaves_adapter() && settings.quant_bits > 0;
        let merge_into = has_two_bases.then(|| merge_into.unwrap_or(request.default_base()));
        Ok(ExportRequest { merge_into, ..request })
    }

    /// Returns the widths in which this run can be exported as compressed-tensors. One bit is among
    /// them only for a run that was trained at it, since calibration alone leaves nothing of a model.
    pub fn widths(params: &Params) -> Vec<u8> {
        let own = params.calibrated_format().map(|_| params.quantization.quant_bits);
        let mut widths = Vec::from_iter(QuantMethod::Qat.bit_widths().into_iter().chain(own));
        widths.sort_unstable();
        widths.dedup();
        widths
    }

    /// Returns the GGUF types to which this run can be converted, besides the one that it was trained
    /// in. One bit is not among them, since calibration alone leaves nothing of a model.
    pub fn other_gguf_types(params: &Params) -> Vec<GgufType> {
        let is_other = |own: &GgufType| {
            *own != GgufType::Trained
                && own.quant_bits() != Some(1)
                && Some(*own) != params.gguf_type()
        };
        GgufType::value_variants().iter().copied().filter(is_other).collect()
    }

    /// Returns what `merge_into` defaults to. The formats of the first release keep their defaults.
    fn default_base(self) -> MergeInto {
        let is_first_release = match self.gguf_type {
            Some(gguf_type) => [GgufType::F16, GgufType::Q8_0, GgufType::Q4_0].contains(&gguf_type),
            None => self.bits.is_none(),
        };
        match is_first_release {
            false => MergeInto::Best,
            // Dequantized weights lie on the quantizer's levels, and quantizing again would round
            // most updates back there.
            true if self.format == ExportFormat::Bnb => MergeInto::Original,
            true => MergeInto::Dequantized,
        }
    }

    /// Whether the export quantizes the merged weights to fewer than 8 bits, or with bitsandbytes.
    pub fn is_low_bit(self) -> bool {
        let gguf_bits = self.gguf_type.and_then(GgufType::bits_and_number).map(|(bits, _)| bits);
        self.format == ExportFormat::Bnb || gguf_bits.or(self.bits).is_some_and(|bits| bits < 8)
    }

    /// Returns the export's name, such as `gguf-q8_0-original`.
    pub fn name(self) -> String {
        let base = self.merge_into.filter(|&base| base != MergeInto::Dequantized);
        let parts = [
            Some(typed(self.format)),
            self.gguf_type.map(typed),
            self.bits.map(|bits| format!("{bits}bit")),
            base.map(typed),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("-")
    }

    /// Returns the type of the GGUF file, with `trained` replaced by the type that it stands for.
    pub fn file_type(self, params: &Params) -> Option<GgufType> {
        match self.gguf_type? {
            GgufType::Trained => params.gguf_type(),
            gguf_type => Some(gguf_type),
        }
    }

    /// Returns the model's file name, or `None` for a model that is a folder.
    pub fn file_name(self, params: &Params) -> Option<String> {
        match self.format {
            ExportFormat::Packed if params.quantization.is_slb() && params.job.task.is_vision() => {
                Some(crate::protocol::PACKED_WEIGHTS.to_owned())
            }
            ExportFormat::Gguf => {
                Some(format!("model-{}.gguf", typed(self.file_type(params).unwrap_or_default())))
            }
            ExportFormat::Onnx => Some("model.onnx".to_owned()),
            ExportFormat::Adapter
            | ExportFormat::Merged
            | ExportFormat::Bnb
            | ExportFormat::CompressedTensors
            | ExportFormat::Packed => None,
        }
    }
}
