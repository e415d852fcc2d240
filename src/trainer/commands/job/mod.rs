//! Gathers what a job needs and hands it to the training loop.

mod images;
mod low_bit;
mod table;
mod text;

use std::path::PathBuf;

use anyhow::Result;
use nibble::data::{Dataset, Sources, job_for_each_source};
use nibble::model::ModelSource;
use nibble::params::{Modality, Params};
use nibble::protocol::{Event, Phase};
use nibble::util::i18n::Message;

use crate::runtime::context::Context;
use crate::runtime::distributed::ProcessGroup;
use crate::runtime::reporter::Reporter;
use crate::train;

pub fn run(
    params: &Params,
    mut context: Context,
    device_name: String,
    process_group: &ProcessGroup,
    reporter: &Reporter,
) -> Result<()> {
    let mut params = params.clone();
    params.data.reader_version = process_group
        .broadcast(train::recorded_reader_version(&reporter.folder).unwrap_or_default())?;
    // Every rank computes in the leader's precision, and a resumed run in the one that it began
    // with.
    let resolved =
        train::recorded_precision(&reporter.folder).unwrap_or(context.budget.dtypes.dense(&params));
    context.budget.dtypes.recorded = Some(process_group.broadcast(resolved)?);
    let precision = Some(context.budget.dtypes.dense(&params));
    reporter.emit(Event::Device { device: device_name.clone(), precision })?;
    for (source, _) in job_for_each_source(&params)? {
        Sources::download(&source, &mut |done, total| {
            reporter.progress(Phase::Download, done, total)
        })?;
    }
    Dataset::settle_trainer(&mut params)?;
    let run_task = match params.job.task.spec().modality {
        Modality::Text => text::run,
        Modality::Image => images::run,
        Modality::Table => table::run,
    };
    run_task(&params, context, device_name, process_group, reporter)
}

fn download(
    source: &ModelSource,
    names: &[String],
    reporter: &Reporter,
) -> Result<Vec<PathBuf>, Message> {
    names
        .iter()
        .map(|name| {
            source.require(name, &mut |done, total| reporter.progress(Phase::Download, done, total))
        })
        .collect()
}
