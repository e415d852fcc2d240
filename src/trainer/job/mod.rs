//! Gathers what a job needs and hands it to the training loop.

mod images;
mod table;
mod text;

use std::path::PathBuf;

use anyhow::Result;
use nibble::dataset::Sources;
use nibble::i18n::Message;
use nibble::model::ModelSource;
use nibble::params::{Params, Task};
use nibble::run::{Event, Phase};

use crate::context::Context;
use crate::group::Group;
use crate::reporter::Reporter;
use crate::train;

pub fn run(
    params: &Params,
    mut context: Context,
    device_name: String,
    group: &Group,
    reporter: &Reporter,
) -> Result<()> {
    // Every rank computes in the leader's precision, and a resumed run in the one that it began with.
    let resolved = train::recorded_precision(&reporter.folder).unwrap_or(context.room.dtypes.dense(params));
    context.room.dtypes.recorded = Some(group.leaders(resolved)?);
    let precision = Some(context.room.dtypes.dense(params));
    reporter.emit(Event::Device { device: device_name.clone(), precision })?;
    Sources::download(&params.data, &mut |done, total| reporter.progress(Phase::Download, done, total))?;
    let run_task = match params.job.task {
        Task::Tabular => table::run,
        task if task.is_vision() => images::run,
        _ => text::run,
    };
    run_task(params, context, device_name, group, reporter)
}

fn download(source: &ModelSource, names: &[String], reporter: &Reporter) -> Result<Vec<PathBuf>, Message> {
    names
        .iter()
        .map(|name| source.require(name, &mut |done, total| reporter.progress(Phase::Download, done, total)))
        .collect()
}

/// What tells these weights from others.
pub fn version(source: Option<&ModelSource>, files: &[PathBuf]) -> std::io::Result<String> {
    source.and_then(ModelSource::commit).map_or_else(|| folder_version(files), |commit| Ok(commit.to_owned()))
}

/// A folder has no commit. Bytes from all along each file tell other weights apart without reading gigabytes.
fn folder_version(files: &[PathBuf]) -> std::io::Result<String> {
    use sha2::Digest;
    use std::os::unix::fs::FileExt;

    const PROBES: u64 = 256;
    let mut digest = sha2::Sha256::new();
    for path in files {
        let file = std::fs::File::open(path)?;
        let length = file.metadata()?.len();
        for probe in 0..PROBES {
            let mut bytes = [0; 256];
            let count = file.read_at(&mut bytes, length * probe / PROBES)?;
            digest.update(&bytes[..count]);
        }
    }
    Ok(nibble::files::hex(digest))
}
