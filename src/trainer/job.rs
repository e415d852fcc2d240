//! Gathers what a job needs and hands it to the training loop.

use std::path::PathBuf;

use anyhow::Result;
use nibble::corpus::{Part, Reader};
use nibble::params::Params;
use nibble::preflight::Base;
use nibble::run::{Event, Phase};
use nibble::tokenizer::TokenizerGroup;

use crate::context::Context;
use crate::models;
use crate::reporter::Reporter;
use crate::tasks::CausalLm;
use crate::train::{self, Identity, Setup};

pub fn run(params: &Params, context: Context, device_name: String, reporter: &Reporter) -> Result<()> {
    reporter.emit(Event::Device { device: device_name.clone() })?;
    let base = Base::open(params)?;
    // Before the data: the weights show whether the template's end token was ever trained.
    let download =
        |name: &String| base.source.require(name, &mut |done, total| reporter.progress(Phase::Download, done, total));
    let files = base.weight_files.iter().map(download).collect::<Result<Vec<_>, _>>()?;

    let (encoder, notes) = TokenizerGroup::new(&base, params)?.for_job()?;
    let on_progress = &mut |rows| reporter.progress(Phase::Data, rows as u64, 0);
    let corpus =
        Reader { params, encoder: &encoder, vocab: base.config.vocab, quick_check_rows: None, on_progress }.read()?;
    for fault in notes.iter().chain(&corpus.warnings) {
        reporter.warn(fault.message.clone())?;
    }

    let shown = corpus.valid.as_ref().unwrap_or(&corpus.train);
    let mut task = CausalLm {
        model: models::load(&base, &files, params, context, &|done, total| {
            Ok(reporter.progress(Phase::Load, done, total)?)
        })?,
        base: &base,
        tokenizer: &encoder.tokenizer,
        params,
        shown: (shown.first_example(params)?, &shown.rows[0]),
    };
    task.plan_memory(&corpus.train.rows);
    train::run(&Setup {
        task: &task,
        train: &corpus.train.rows,
        valid: corpus.valid.as_ref().map_or(&[], |part| &part.rows),
        scored: corpus.scored(params),
        params,
        identity: Identity {
            model: base.source.commit().map_or_else(|| folder_version(&files), |commit| Ok(commit.to_owned()))?,
            train_data: corpus.train.fingerprint(),
            valid_data: corpus.valid.as_ref().map(Part::fingerprint),
            test_data: corpus.test.as_ref().map(Part::fingerprint),
        },
        context,
        device_name,
        reporter,
    })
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
