//! Runs one export: it writes a trained model in the requested format, reads it back and scores it,
//! and writes its model card.

use std::path::Path;

use anyhow::Result;
use nibble::io::files::write_json;
use nibble::model::MANIFEST;
use nibble::msg;
use nibble::params::{ExportFormat, Tuner};
use nibble::protocol::{ExportRequest, Exported, LossCheck, MergeInto};

use super::card::{Provenance, title_and_usage};
use super::check::Scorer;
use super::destination::Destination;
use super::merge::{Merge, over_original};
use super::write::{Writer, Written};
use crate::artifact::card;
use crate::artifact::trained_model::TrainedModel;
use crate::runtime::context::Context;
use crate::runtime::failure;
use crate::runtime::stdout::warn;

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
    let is_into_original = request.merge_into == Some(MergeInto::Original);
    if is_into_original && !is_base_chosen && over_original(run)?.is_none() {
        request.merge_into = Some(MergeInto::Dequantized);
    }
    if run.summary.is_none() && request.format.merges() {
        return Err(msg!("export-needs-run").into());
    }
    crate::ffi::return_freed_memory();
    let destination = Destination::new(output, request.file_name(&run.params))?;
    let staging = destination.staging();
    let file_name = destination.file_name.as_deref().unwrap_or_default();
    let scorer = &Scorer::new(run, context);
    let writer = Writer { run, request, scorer, context, scratch: destination.scratch() };
    let merged_into = match request.merge_into {
        Some(MergeInto::Best) => Some(better_base(&writer, file_name)?),
        given => given,
    };
    let written = writer.write(&staging, file_name, merged_into)?;
    if destination.file_name.is_none() {
        write_json(&staging.join(MANIFEST), &run.manifest())?;
    }
    let check = check_loss(&writer, &written)?;
    if let Some(summary) = run.summary.as_ref().filter(|_| request.format != ExportFormat::Adapter)
    {
        let (title, usage) = title_and_usage(run, request, &destination)?;
        let provenance =
            Provenance { merged_into, calibration_rows: written.calibration_rows, check };
        card::write(&staging, &title, &provenance.text(run, request), &run.params, summary, usage)?;
    }
    let (path, bytes) = destination.finish()?;
    Ok(Exported { request, path, bytes, merged_into, check })
}

/// Returns the base that gives the export the lower loss.
fn better_base(writer: &Writer, file_name: &str) -> Result<MergeInto> {
    let Writer { run, scorer, request, .. } = *writer;
    if over_original(run)?.is_none() {
        return Ok(MergeInto::Dequantized);
    }
    let loss_with = |into| {
        // Calibration follows whichever float model it is given, and takes much longer than
        // scoring, so the two float models are compared in its place.
        if scorer.is_layerwise() && (writer.calibrates() || request.format == ExportFormat::Merged)
        {
            let merge = Merge::new(run, Some(into))?;
            return Ok(scorer.loss(&merge.model, merge.plan())?.0);
        }
        scorer.final_loss().ok_or_else(|| msg!("export-no-evaluation"))?;
        let folder = tempfile::tempdir_in(writer.scratch)?;
        let written = writer.write(folder.path(), file_name, Some(into))?;
        writer.read_back(&written, |export| Ok(scorer.loss(export, export.plan())?.0))
    };
    let compare =
        || anyhow::Ok(loss_with(MergeInto::Original)? < loss_with(MergeInto::Dequantized)?);
    match compare() {
        Ok(true) => Ok(MergeInto::Original),
        Ok(false) => Ok(MergeInto::Dequantized),
        Err(error) => {
            // Weights that lie on one grid round badly to another, and float keeps them as trained.
            let base =
                if request.is_low_bit() { MergeInto::Original } else { MergeInto::Dequantized };
            let reason = failure::explain(&error, writer.scratch);
            warn(msg!(
                "export-base-unscored",
                base = nibble::protocol::typed(base),
                reason = reason
            ))?;
            Ok(base)
        }
    }
}

/// Scores a language model's export, or any export that bitsandbytes quantized again. The export is
/// valid even if the run's data is gone, so a failure here is only a warning.
fn check_loss(writer: &Writer, written: &Written) -> Result<Option<LossCheck>> {
    let Writer { run, scorer, request, .. } = *writer;
    let is_scored = run.params.job.task.writes_text() && scorer.final_loss().is_some();
    if !is_scored && request.format != ExportFormat::Bnb {
        return Ok(None);
    }
    let check = match writer.read_back(written, |export| scorer.check(export)) {
        Ok(check) => check,
        Err(error) => {
            warn(msg!("export-unchecked", reason = failure::explain(&error, writer.scratch)))?;
            return Ok(None);
        }
    };
    if !check.loss.is_finite() {
        warn(msg!("export-not-finite"))?;
        return Ok(None);
    }
    if let Some(base_loss) = check.base_loss.filter(|_| check.is_worse_than_base()) {
        let [loss, base_loss] = [check.loss, base_loss].map(|value| format!("{value:.4}"));
        warn(msg!("export-worse-than-base", loss = loss, base_loss = base_loss))?;
    }
    Ok(Some(check))
}
