//! Loads the data and the model of a text job, and trains it.

use anyhow::Result;
use nibble::data::text::{Corpus, Reader, TextSplit};
use nibble::data::tokenize::{Tokenized, TokenizerGroup, Truth};
use nibble::metrics::Standardization;
use nibble::model::BaseModel;
use nibble::params::{Objective, Params};
use nibble::plan::memory::TextPlan;
use nibble::protocol::Phase;

use crate::models::{self, Body, LoadPlan, Network};
use crate::runtime::context::Context;
use crate::runtime::distributed::ProcessGroup;
use crate::runtime::reporter::Reporter;
use crate::tasks::{CausalLm, LabelledText, MicroBatch, Task, objectives};
use crate::train::{self, Fingerprints, Setup};

pub fn run(
    params: &Params,
    context: Context,
    device_name: String,
    process_group: &ProcessGroup,
    reporter: &Reporter,
) -> Result<()> {
    let base = BaseModel::open(params)?;
    // The weights come before the data, because they show whether the template's end token was ever
    // trained.
    let files = super::download(&base.source, &base.weight_files, reporter)?;

    let (encoder, notes) = TokenizerGroup::new(&base, params)?.for_job()?;
    let on_progress = &mut |rows| reporter.progress(Phase::Data, rows as u64, 0);
    let corpus = Reader {
        params,
        encoder: &encoder,
        vocab: base.config.vocab,
        quick_check_rows: None,
        on_progress,
    }
    .read()?;
    for error in notes.iter().chain(&corpus.warnings) {
        reporter.warn(error.message.clone())?;
    }

    let plan = TextPlan::new(&base.config, params, context.budget, &corpus.train.lengths());
    let tokenizer = &*encoder.tokenizer;
    let token_budget = plan.token_budget;
    let on_progress = &|done, total| Ok(reporter.progress(Phase::Load, done, total)?);
    let job = Job {
        version: crate::artifact::version(Some(&base.source), &files)?,
        corpus: &corpus,
        params,
        context,
        device_name,
        process_group,
        reporter,
    };
    if params.job.task.is_causal() {
        let mut model =
            models::load(&base, &files, LoadPlan::for_training(params), context, on_progress)?;
        model.decoder.recompute = plan.recompute;
        let split = corpus.valid.as_ref().unwrap_or(&corpus.train);
        let sample_row = (split.first_example(params)?, &split.rows[0]);
        return job.train(&CausalLm {
            model,
            base: &base,
            tokenizer,
            params,
            token_budget,
            sample_row,
        });
    }
    // A head that knows all of these classes keeps its own, in its own order.
    let known = base.trained_labels();
    let found = corpus.labels();
    let labels = if !found.is_empty() && found.iter().all(|label| known.contains(label)) {
        known
    } else {
        found
    };
    let mut network =
        Network::load(&base, &files, LoadPlan::for_training(params), labels, context, on_progress)?;
    if let Body::Decoder(decoder) = &mut network.body {
        decoder.recompute = plan.recompute;
    }
    let is_regression = params.job.task.spec().objective == Objective::Regression;
    // A decoder's head has no bias to hold the mean.
    if let Some(head) = network.last.as_ref().filter(|_| is_regression) {
        let numbers = corpus.train.rows.iter().filter_map(|row| {
            if let Truth::Number(number) = row.truth() { Some(*number) } else { None }
        });
        let own = Standardization::of(numbers);
        network.standard =
            Standardization { mean: if head.bias.is_some() { own.mean } else { 0.0 }, ..own };
        if base.trained_labels().len() == 1 {
            head.rescale(1.0 / own.spread, -own.mean / own.spread);
        }
    }
    let mut objective = objectives::for_job(params, &base, &encoder.tokenizer);
    let rows = [&corpus.train]
        .into_iter()
        .chain(&corpus.valid)
        .chain(&corpus.test)
        .flat_map(|split| &split.rows);
    objective.precompute_reference(&network, &Vec::from_iter(rows), &|done, total| {
        reporter.progress(Phase::Evaluate, done, total)
    })?;
    let scored = corpus.scored(params).1;
    job.train(&LabelledText {
        network,
        objective,
        base: &base,
        tokenizer,
        params,
        token_budget,
        scored,
        cached_predictions: None.into(),
    })
}

struct Job<'a> {
    version: String,
    corpus: &'a Corpus,
    params: &'a Params,
    context: Context,
    device_name: String,
    process_group: &'a ProcessGroup,
    reporter: &'a Reporter,
}

impl Job<'_> {
    fn train(self, task: &impl Task<MicroBatch: MicroBatch<Row = Tokenized>>) -> Result<()> {
        let Job { version, corpus, params, context, device_name, process_group, reporter } = self;
        crate::ffi::keep_freed_memory();
        train::run(&Setup {
            task,
            train: &corpus.train.rows,
            valid: corpus.valid.as_ref().map_or(&[], |split| &split.rows),
            scored: corpus.scored(params),
            params,
            fingerprints: Fingerprints {
                model: version,
                train_data: corpus.train.fingerprint(),
                valid_data: corpus.valid.as_ref().map(TextSplit::fingerprint),
                test_data: corpus.test.as_ref().map(TextSplit::fingerprint),
            },
            context,
            device_name,
            process_group,
            reporter,
        })
    }
}
