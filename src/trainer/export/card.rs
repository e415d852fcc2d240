//! Words an export's model card: its title, how it was made, and the snippet that loads it.

use anyhow::Result;
use nibble::params::ExportFormat;
use nibble::protocol::{ExportRequest, LossCheck, MergeInto, typed};

use super::destination::Destination;
use super::gguf;
use crate::artifact::Usage;
use crate::artifact::trained_model::TrainedModel;

/// How an export was made from its run, and what reading it back showed.
pub struct Provenance {
    pub merged_into: Option<MergeInto>,
    pub calibration_rows: Option<usize>,
    pub check: Option<LossCheck>,
}

impl Provenance {
    /// Returns the card's sentences, each after a space or a blank line.
    pub fn text(&self, run: &TrainedModel, request: ExportRequest) -> String {
        let settings = &run.params.quantization;
        let quantizer = format!("{} bits, {}", settings.quant_bits, typed(settings.quant_method));
        let mut text = match self.merged_into {
            Some(MergeInto::Dequantized) => format!(
                " The adapter is merged into the base as training quantized it \
                 ({quantizer}), dequantized."
            ),
            Some(MergeInto::Original) => format!(
                " The adapter is merged into the base's original weights, \
                 not those that it was trained on ({quantizer})."
            ),
            _ if request.format.merges() && run.has_adapter() => {
                " The adapter is merged into the base.".to_owned()
            }
            Some(MergeInto::Best) | None => String::new(),
        };
        if let Some(rows) = self.calibration_rows {
            text += &format!(" The weights are calibrated on {rows} of the training rows.");
        }
        if let Some(check @ LossCheck { rows, loss, run_loss, base_loss }) = self.check {
            text += &format!(
                "\n\nRead back from these files, its loss is {loss:.4} on {rows} evaluation rows, \
                 where the run's is {run_loss:.4}"
            );
            text.extend(base_loss.map(|loss| format!(" and the float base model's is {loss:.4}")));
            text += ".";
            if check.is_worse_than_base() {
                text += " **On these rows, this model is worse than its base.**";
            }
        }
        text
    }
}

pub fn title_and_usage(
    run: &TrainedModel,
    request: ExportRequest,
    destination: &Destination,
) -> Result<(String, Usage)> {
    let params = &run.params;
    let file = destination.file_name.as_deref().unwrap_or(".");
    let in_shell = |library, lines: String| Usage::of_code(library, params, "sh", &lines);
    let whole = || {
        let base = params.job.task.is_vision().then(|| run.open_vision()).transpose()?;
        let text = params.job.task.reads_tokens().then(|| run.open_text()).transpose()?;
        let wrapper = text.and_then(|text| text.config.wrapper);
        anyhow::Ok(Usage::of_whole(params, wrapper, base.as_ref().map(|base| &base.classifier)))
    };
    let quote = nibble::io::files::shell_word;
    Ok(match request.format {
        ExportFormat::Adapter | ExportFormat::Merged => ("Fine-tuned model".into(), whole()?),
        ExportFormat::Bnb => (
            format!("Fine-tuned model, bitsandbytes {}-bit", params.quantization.quant_bits),
            whole()?,
        ),
        ExportFormat::Packed => ("Packed model".into(), Usage::of_nibble(params, file)),
        ExportFormat::Gguf => {
            let file = quote(file);
            let modelfile = quote(&destination.sidecar_name(gguf::MODELFILE));
            let lines = format!(
                "llama-cli --jinja -m {file}\n\n\
                 ollama create my-model -f {modelfile}\nollama run my-model"
            );
            (
                format!(
                    "Fine-tuned model, GGUF {}",
                    typed(request.file_type(params)).to_uppercase()
                ),
                in_shell("gguf", lines),
            )
        }
        ExportFormat::CompressedTensors => {
            (format!("Fine-tuned model, compressed-tensors {}-bit", typed(request.bits)), whole()?)
        }
        ExportFormat::Onnx => ("Fine-tuned model, ONNX".into(), Usage::of_onnx(params, file)),
    })
}
