//! Words an export's model card: its title, how it was made, and the snippet that loads it.

use anyhow::Result;
use nibble::params::ExportFormat;
use nibble::protocol::{ExportRequest, LossCheck, MergeInto, typed};

use super::destination::Destination;
use super::gguf;
use crate::artifact::Usage;
use crate::artifact::trained_model::TrainedModel;

/// Returns the sentences that say what the adapter was merged into, and what the loss check found.
pub fn provenance(run: &TrainedModel, request: ExportRequest, check: Option<LossCheck>) -> String {
    let settings = &run.params.quantization;
    let mut text = String::new();
    let quantizer = format!("{} bits, {}", settings.quant_bits, typed(settings.quant_method));
    match request.merge_into {
        Some(MergeInto::Dequantized) => {
            text += &format!(
                " The adapter is merged into the base as training quantized it \
                 ({quantizer}), dequantized."
            )
        }
        Some(MergeInto::Original) => {
            text += &format!(
                " The adapter is merged into the base's original weights, \
                 not those that it was trained on ({quantizer})."
            )
        }
        None if request.format.merges() && run.has_adapter() => {
            text += " The adapter is merged into the base."
        }
        None => {}
    }
    if let Some(LossCheck { rows, loss, run_loss }) = check {
        text += &format!(
            "\n\nQuantized again, its loss is {loss:.4} on {rows} evaluation rows, \
             where the run's is {run_loss:.4}."
        );
    }
    text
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
        anyhow::Ok(Usage::of_whole(params, base.as_ref().map(|base| &base.classifier)))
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
                format!("Fine-tuned model, GGUF {}", typed(request.gguf_type).to_uppercase()),
                in_shell("gguf", lines),
            )
        }
        ExportFormat::Onnx => ("Fine-tuned model, ONNX".into(), Usage::of_onnx(params, file)),
    })
}
