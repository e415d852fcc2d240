//! A job that trains a language model.

use anyhow::Result;
use nibble::corpus::{Part, Reader};
use nibble::memory::DecoderPlan;
use nibble::params::Params;
use nibble::preflight::Base;
use nibble::run::Phase;
use nibble::tokenizer::TokenizerGroup;

use crate::context::Context;
use crate::models;
use crate::reporter::Reporter;
use crate::tasks::CausalLm;
use crate::train::{self, Identity, Setup};

pub fn run(params: &Params, context: Context, device_name: String, reporter: &Reporter) -> Result<()> {
    let base = Base::open(params)?;
    // Before the data: the weights show whether the template's end token was ever trained.
    let files = super::download(&base.source, &base.weight_files, reporter)?;

    let (encoder, notes) = TokenizerGroup::new(&base, params)?.for_job()?;
    let on_progress = &mut |rows| reporter.progress(Phase::Data, rows as u64, 0);
    let corpus =
        Reader { params, encoder: &encoder, vocab: base.config.vocab, quick_check_rows: None, on_progress }.read()?;
    for fault in notes.iter().chain(&corpus.warnings) {
        reporter.warn(fault.message.clone())?;
    }

    let shown = corpus.valid.as_ref().unwrap_or(&corpus.train);
    let plan = DecoderPlan::new(&base.config, params, context.room, &corpus.train.lengths());
    let mut task = CausalLm {
        token_budget: plan.token_budget,
        model: models::load(&base, &files, params, context, &|done, total| {
            Ok(reporter.progress(Phase::Load, done, total)?)
        })?,
        base: &base,
        tokenizer: &encoder.tokenizer,
        params,
        shown: (shown.first_example(params)?, &shown.rows[0]),
    };
    task.model.decoder.recompute = plan.recompute;
    crate::bridge::keep_freed_memory();
    train::run(&Setup {
        task: &task,
        train: &corpus.train.rows,
        valid: corpus.valid.as_ref().map_or(&[], |part| &part.rows),
        scored: corpus.scored(params),
        params,
        identity: Identity {
            model: super::version(Some(&base.source), &files)?,
            train_data: corpus.train.fingerprint(),
            valid_data: corpus.valid.as_ref().map(Part::fingerprint),
            test_data: corpus.test.as_ref().map(Part::fingerprint),
        },
        context,
        device_name,
        reporter,
    })
}
