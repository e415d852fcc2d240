//! Runs one export: it writes a trained model in the requested format, with its model card.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::io::files::write_json;
use nibble::msg;
use nibble::params::{ExportFormat, Modality, Quantization, Tuner};
use nibble::protocol::{ExportRequest, Exported, LossCheck, MergeInto};

use super::card::{provenance, title_and_usage};
use super::destination::Destination;
use super::{checkpoint, gguf, onnx};
use crate::artifact::card;
use crate::artifact::trained_model::{MANIFEST, TrainedModel};
use crate::inference;
use crate::models::LoadPlan;
use crate::runtime::context::Context;
use crate::runtime::failure;
use crate::runtime::stdout::warn;

/// The loss check scores at most this many rows. It runs on the CPU, where a large model takes
/// seconds for each.
const ROWS_CHECKED: usize = 64;

pub fn convert(
    run: &TrainedModel,
    request: ExportRequest,
    output: &Path,
    context: Context,
) -> Result<Exported> {
    let mut stored_params = run.params.clone();
    stored_params.tuning.tuner = if run.has_adapter() { Tuner::Lora } else { Tuner::Full };
    let is_base_chosen = request.merge_into.is_some();
    let mut request = request.settle(&stored_params)?;
    if request.is_into_original() && !is_base_chosen && !run.has_original()? {
        request.merge_into = Some(MergeInto::Dequantized);
    }
    if run.summary.is_none() && request.format.merges() {
        return Err(msg!("export-needs-run").into());
    }
    crate::ffi::return_freed_memory();
    let destination = Destination::new(output, request.file_name(&run.params))?;
    let staging = destination.staging();
    let file = staging.join(destination.file_name.as_deref().unwrap_or_default());
    match request.format {
        ExportFormat::Adapter => checkpoint::copy_files(&run.folder, &staging, &[])?,
        ExportFormat::Merged if run.params.tuning.tuner == Tuner::Full => {
            checkpoint::copy_files(&run.folder, &staging, &[])?
        }
        ExportFormat::Merged => checkpoint::merged(
            &staging,
            run,
            merge_plan(run, request)?,
            &Quantization::default(),
            context,
        )?,
        ExportFormat::Bnb => checkpoint::merged(
            &staging,
            run,
            merge_plan(run, request)?,
            &checkpoint::as_bnb(&run.params),
            context,
        )?,
        ExportFormat::Packed => match &run.packed_file {
            Some(packed) => match run.params.job.task.spec().modality {
                // A tabular model needs its schema too, so all but the float weights are copied.
                Modality::Table => {
                    checkpoint::copy_files(&run.folder, &staging, &["model.safetensors"])?
                }
                Modality::Image | Modality::Text => drop(fs::copy(packed, &file)?),
            },
            None => checkpoint::packed(&staging, run, context)?,
        },
        ExportFormat::Gguf => gguf::write(
            &file,
            run,
            merge_plan(run, request)?,
            request.gguf_type.unwrap_or_default(),
            context,
        )?,
        ExportFormat::Onnx => fs::write(&file, onnx::encode(&run.image_model(context)?))?,
    }
    if destination.file_name.is_none() {
        write_json(&staging.join(MANIFEST), &run.manifest())?;
    }
    let check = if request.format == ExportFormat::Bnb {
        check_loss(run, &staging, context)?
    } else {
        None
    };
    if let Some(summary) = run.summary.as_ref().filter(|_| request.format != ExportFormat::Adapter)
    {
        let (title, usage) = title_and_usage(run, request, &destination)?;
        card::write(
            &staging,
            &title,
            &provenance(run, request, check),
            &run.params,
            summary,
            usage,
        )?;
    }
    let (path, bytes) = destination.finish()?;
    Ok(Exported { request, path, bytes, check })
}

/// Returns the plan that loads the base into which the adapter is merged.
fn merge_plan(run: &TrainedModel, request: ExportRequest) -> Result<LoadPlan<'_>> {
    let has_original = run.has_original()?;
    if request.is_into_original() && !has_original {
        return Err(msg!("export-no-original").into());
    }
    Ok(LoadPlan { quantizes: has_original && !request.is_into_original(), ..run.plan() })
}

/// Scores a requantized export on the run's first evaluation rows, for comparison with the run. The
/// export is valid even if the run's data is gone, so a failure here is only a warning.
fn check_loss(run: &TrainedModel, staging: &Path, context: Context) -> Result<Option<LossCheck>> {
    let loss_of = |model: &TrainedModel| {
        inference::load(model, context)?.eval_loss(&run.params, ROWS_CHECKED)
    };
    let measure = || {
        let run_loss =
            run.summary.as_ref().and_then(|summary| summary.eval.as_ref()?.get("loss").copied());
        let run_loss = run_loss.ok_or_else(|| msg!("export-no-evaluation"))?;
        let (loss, rows) = loss_of(&TrainedModel::open(staging)?)?;
        anyhow::Ok(LossCheck {
            rows,
            loss,
            run_loss: if rows < ROWS_CHECKED { run_loss } else { loss_of(run)?.0 },
        })
    };
    match measure() {
        Ok(check) => Ok(Some(check).filter(|check| check.loss.is_finite())),
        Err(error) => {
            Ok(warn(msg!("export-unchecked", reason = failure::explain(&error, staging)))
                .map(|()| None)?)
        }
    }
}
