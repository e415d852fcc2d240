//! Writes a finished run in the form that was asked for, with its model card.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::io::files::write_json;
use nibble::model::VisionBaseModel;
use nibble::msg;
use nibble::params::{ExportFormat, Params, Quantization, Task, Tuner};
use nibble::protocol::{ExportRequest, Exported, LossCheck, MergeInto, typed};

use super::destination::Destination;
use super::{checkpoint, gguf, onnx};
use crate::artifact::trained_model::{MANIFEST, TrainedModel};
use crate::artifact::{Usage, card};
use crate::inference;
use crate::runtime::context::Context;
use crate::runtime::failure;
use crate::runtime::stdout::warn;

/// The check runs on the CPU, where a large model scores a row in seconds.
const ROWS_CHECKED: usize = 64;

pub fn convert(
    run: &TrainedModel,
    request: ExportRequest,
    output: &Path,
    context: Context,
) -> Result<Exported> {
    let mut as_held = run.params.clone();
    as_held.tuning.tuner = if run.has_adapter() { Tuner::Lora } else { Tuner::Full };
    let is_base_chosen = request.merge_into.is_some();
    let mut request = request.settle(&as_held)?;
    if request.is_into_original() && !is_base_chosen && !run.has_original()? {
        request.merge_into = Some(MergeInto::Dequantized);
    }
    if run.summary.is_none() && request.format.merges() {
        return Err(msg!("export-needs-run").into());
    }
    crate::ffi::return_freed_memory();
    let destination = Destination::new(output, request.file_name(&run.params))?;
    let draft = destination.draft();
    let file = draft.join(destination.file_name.as_deref().unwrap_or_default());
    match request.format {
        ExportFormat::Adapter => checkpoint::copy_files(&run.folder, &draft, &[])?,
        ExportFormat::Merged if run.params.tuning.tuner == Tuner::Full => {
            checkpoint::copy_files(&run.folder, &draft, &[])?
        }
        ExportFormat::Merged => checkpoint::merged(
            &draft,
            run,
            &merging(run, request)?,
            &Quantization::default(),
            context,
        )?,
        ExportFormat::Bnb => checkpoint::merged(
            &draft,
            run,
            &merging(run, request)?,
            &checkpoint::as_bnb(&run.params),
            context,
        )?,
        ExportFormat::Packed => match &run.packed_file {
            Some(_) if run.params.job.task == Task::Tabular => {
                checkpoint::copy_files(&run.folder, &draft, &["model.safetensors"])?
            }
            Some(packed) => drop(fs::copy(packed, &file)?),
            None => checkpoint::packed(&draft, run, context)?,
        },
        ExportFormat::Gguf => gguf::write(
            &file,
            run,
            &merging(run, request)?,
            request.gguf_type.unwrap_or_default(),
            context,
        )?,
        ExportFormat::Onnx => fs::write(&file, onnx::encode(&run.image_model(context)?))?,
    }
    if destination.file_name.is_none() {
        write_json(&draft.join(MANIFEST), &run.manifest())?;
    }
    let check =
        if request.format == ExportFormat::Bnb { check_loss(run, &draft, context)? } else { None };
    if let Some(summary) = run.summary.as_ref().filter(|_| request.format != ExportFormat::Adapter)
    {
        let (title, usage) = title_and_usage(run, request, &destination)?;
        card::write(&draft, &title, &making(run, request, check), &run.params, summary, usage)?;
    }
    let (path, bytes) = destination.finish()?;
    Ok(Exported { request, path, bytes, check })
}

/// The parameters that load the base which the adapter is to be added to.
fn merging(run: &TrainedModel, request: ExportRequest) -> Result<Params> {
    let (mut params, has_original) = (run.result_params(), run.has_original()?);
    if request.is_into_original() && !has_original {
        return Err(msg!("export-no-original").into());
    }
    if request.is_into_original() || !has_original {
        params.quantization.quant_skip_modules = "all-linear".to_owned();
    }
    Ok(params)
}

/// An export is no less whole when the run's data has gone, so that is only a warning.
fn check_loss(run: &TrainedModel, draft: &Path, context: Context) -> Result<Option<LossCheck>> {
    let loss_of = |model: &TrainedModel| {
        inference::load(model, context)?.loss_on_scored(&run.params, ROWS_CHECKED)
    };
    let measure = || {
        let run_loss =
            run.summary.as_ref().and_then(|summary| summary.eval.as_ref()?.get("loss").copied());
        let run_loss = run_loss.ok_or_else(|| msg!("export-no-evaluation"))?;
        let (loss, rows) = loss_of(&TrainedModel::open(draft)?)?;
        anyhow::Ok(LossCheck {
            rows,
            loss,
            run_loss: if rows < ROWS_CHECKED { run_loss } else { loss_of(run)?.0 },
        })
    };
    match measure() {
        Ok(check) => Ok(Some(check).filter(|check| check.loss.is_finite())),
        Err(error) => Ok(warn(msg!("export-unchecked", reason = failure::explain(&error, draft)))
            .map(|()| None)?),
    }
}

fn making(run: &TrainedModel, request: ExportRequest, check: Option<LossCheck>) -> String {
    let (settings, mut text) = (&run.params.quantization, String::new());
    let quantizer = format!("{} bits, {}", settings.quant_bits, typed(settings.quant_method));
    match request.merge_into {
        Some(MergeInto::Dequantized) => {
            text += &format!(
                " The adapter is merged into the base as training quantized it ({quantizer}), dequantized."
            )
        }
        Some(MergeInto::Original) => {
            text += &format!(
                " The adapter is merged into the base's original weights, not those that it was trained on ({quantizer})."
            )
        }
        None if request.format.merges() && run.has_adapter() => {
            text += " The adapter is merged into the base."
        }
        None => {}
    }
    if let Some(LossCheck { rows, loss, run_loss }) = check {
        text += &format!(
            "\n\nQuantized again, its loss is {loss:.4} on {rows} evaluation rows, where the run's is {run_loss:.4}."
        );
    }
    text
}

fn title_and_usage(
    run: &TrainedModel,
    request: ExportRequest,
    destination: &Destination,
) -> Result<(String, Usage)> {
    let (params, file) = (&run.params, destination.file_name.as_deref().unwrap_or("."));
    let in_shell = |library, lines: String| Usage::of_code(library, params, "sh", &lines);
    let whole = || {
        let base = params
            .job
            .task
            .is_vision()
            .then(|| VisionBaseModel::open(&run.result_params()))
            .transpose()?;
        anyhow::Ok(Usage::of_whole(params, base.as_ref().map(|base| &base.classifier)))
    };
    let word = nibble::io::files::shell_word;
    Ok(match request.format {
        ExportFormat::Adapter | ExportFormat::Merged => ("Fine-tuned model".into(), whole()?),
        ExportFormat::Bnb => (
            format!("Fine-tuned model, bitsandbytes {}-bit", params.quantization.quant_bits),
            whole()?,
        ),
        ExportFormat::Packed => ("Packed model".into(), Usage::of_nibble(params, file)),
        ExportFormat::Gguf => {
            let (file, modelfile) = (word(file), word(&destination.name_of(gguf::MODELFILE)));
            let lines = format!(
                "llama-cli --jinja -m {file}\n\nollama create my-model -f {modelfile}\nollama run my-model"
            );
            (
                format!("Fine-tuned model, GGUF {}", typed(request.gguf_type).to_uppercase()),
                in_shell("gguf", lines),
            )
        }
        ExportFormat::Onnx => ("Fine-tuned model, ONNX".into(), Usage::of_onnx(params, file)),
    })
}
