//! Finds what would make a job fail before it is queued. It downloads no weights.

mod base;
mod fit;
mod vision;

use std::path::Path;

use crate::corpus::{Corpus, Reader};
use crate::dataset::{Dataset, Sources};
use crate::fault::{Fault, Findings};
use crate::files::{absolute, env_var};
use crate::msg;
use crate::params::{Data, Params, Request};
use crate::run::Hardware;
use crate::tokenizer::TokenizerGroup;
pub use base::Base;
pub use vision::VisionBase;

/// Rows tokenized from each file. The rest are read, but their lengths are left to the trainer.
const QUICK_CHECK_ROWS: usize = 1000;

/// A job that is fit to run.
pub struct Checked {
    pub params: Params,
    pub warnings: Vec<Fault>,
    pub train_rows: usize,
    pub valid_rows: usize,
}

/// With no `hardware`, the trainer is left to check the device.
pub fn check(request: Request, hardware: Option<&Hardware>) -> Result<Checked, Findings> {
    let (mut params, mut findings) = request.resolve();
    anchor_paths(&mut params);
    if let Some(hardware) = hardware {
        findings.keep(hardware.choose(&params.device));
    }
    let check_task = if params.job.task.reads_images() { vision::check } else { check_text };
    let rows = check_task(&mut params, &mut findings);
    let Some((train_rows, valid_rows)) = rows.filter(|_| findings.errors.is_empty()) else { return Err(findings) };
    warn_of_idle_settings(&params, params.total_steps(train_rows), &mut findings);
    Ok(Checked { params, warnings: findings.warnings, train_rows, valid_rows })
}

/// The numbers of training and validation rows, unless something is wrong.
fn check_text(params: &mut Params, findings: &mut Findings) -> Option<(usize, usize)> {
    let base = if findings.has_error("model") { None } else { findings.keep(Base::open(params)) };
    if let Some(base) = &base {
        fit::to_model(params, base, findings);
    }
    let corpus = read_data(params, base.as_ref(), findings)?;
    findings.warnings.extend(corpus.warnings);
    Some((corpus.train.count(), corpus.valid.map_or(0, |part| part.count())))
}

/// Makes the paths mean the same to a trainer that starts in another folder.
fn anchor_paths(params: &mut Params) {
    Sources::anchor(&mut params.data);
    for typed in [&mut params.tuning.init_from, &mut params.tokenizer.tokenizer].into_iter().flatten() {
        if absolute(typed).is_dir() {
            *typed = absolute(typed).display().to_string();
        }
    }
}

/// With no tokenizer to be had, it still looks at the file and its columns.
fn read_data(params: &Params, base: Option<&Base>, findings: &mut Findings) -> Option<Corpus> {
    let tokenizer =
        base.and_then(|base| findings.keep(TokenizerGroup::new(base, params).and_then(|mut group| group.for_job())));
    findings.keep(Sources::given_valid(&params.data));
    if findings.has_error("data_path") {
        return None;
    }
    let (Some(base), Some((encoder, notes))) = (base, tokenizer) else {
        findings.keep(Sources::find(&params.data).and_then(|sources| Dataset::open(&sources.train, params)));
        return None;
    };
    findings.warnings.extend(notes);
    let (vocab, quick_check_rows) = (base.config.vocab, Some(QUICK_CHECK_ROWS));
    findings.keep(Reader { params, encoder: &encoder, vocab, quick_check_rows, on_progress: &mut |_| Ok(()) }.read())
}

/// Those that only the files, the environment or the run's length show to have no effect.
fn warn_of_idle_settings(params: &Params, steps: u64, findings: &mut Findings) {
    let (data, usual) = (&params.data, Data::default());
    let in_folder = Path::new(&data.data_path).is_dir() || params.job.task.reads_images();
    let is_local = |name: &str| Path::new(name).is_absolute() || crate::vision::is_built_in(name);
    let tokenizer = params.tokenizer.tokenizer.as_ref().unwrap_or(&params.job.model);
    let idle = [
        ("train_split", !in_folder && data.train_split != usual.train_split, msg!("idle-without-folder")),
        ("valid_split", !in_folder && data.valid_split.is_some(), msg!("idle-without-folder")),
        (
            "valid_split",
            in_folder && data.valid_path.is_some() && data.valid_split.is_some(),
            msg!("idle-with-valid-path"),
        ),
        (
            "valid_ratio",
            data.valid_path.is_some() && ![0.0, usual.valid_ratio].contains(&data.valid_ratio),
            msg!("idle-with-valid-path"),
        ),
        (
            "model_revision",
            is_local(&params.job.model) && params.job.model_revision.is_some(),
            msg!("idle-without-hub"),
        ),
        (
            "tokenizer_revision",
            is_local(tokenizer) && params.tokenizer.tokenizer_revision.is_some(),
            msg!("idle-without-hub"),
        ),
        ("ema", params.ema.ema && steps <= params.ema.ema_update_after_step.into(), msg!("idle-ema", steps = steps)),
    ];
    for (name, _, reason) in idle.into_iter().filter(|(_, is_idle, _)| *is_idle) {
        findings.warn(name, msg!("param-idle", name = name, reason = reason));
    }
    if params.logging.use_wandb && env_var("WANDB_API_KEY").is_none() {
        findings.warn("use_wandb", msg!("wandb-no-key"));
    }
}
