//! `nibble-trainer query`: evaluates, predicts with or exports a run.
//!
//! The query comes as JSON on standard input, and its answers go out as JSON lines.

mod converse;

use anyhow::Result;
use nibble::msg;
use nibble::params::precision::Dtype;
use nibble::params::{Device, MixedPrecision};
use nibble::protocol::{Action, Answer, CheckpointChoice, Query, RunFolder};

use crate::artifact::trained_model::TrainedModel;
use crate::commands::snapshot;
use crate::export::{self, Scratch};
use crate::inference::load;
use crate::runtime::context::Context;
use crate::runtime::stdout::{say, warn};
use crate::runtime::{failure, hardware};

pub fn run() -> Result<u8> {
    lower_priority();
    let query: Query =
        serde_json::from_str(&std::io::stdin().lines().next().transpose()?.unwrap_or_default())?;
    failure::watch_template(|reason| drop(say(Answer::Failed(reason))))?;
    // Someone waits for the playground's model to load, and nobody for the other actions.
    if !matches!(query.action, Action::Converse) {
        nibble::io::hub::wait_out_outages(|notice| drop(warn(notice)), || false);
    }
    let Err(error) = failure::catching_panics(|| answer(&query)) else { return Ok(0) };
    let place =
        if let Action::Export { output, .. } = &query.action { output } else { &query.result };
    let message = failure::explain(&error, place);
    let code = failure::exit_code(&message);
    Ok(say(Answer::Failed(message)).map(|()| code)?)
}

/// Lets training jobs have the cores first, and makes the OOM killer choose this process before
/// them.
fn lower_priority() {
    rustix::process::nice(5).ok();
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
}

/// Opens the model that a query is about. An unfinished run's newest checkpoint will soon be outdated, so
/// unless it was asked for by name, its model is temporary and lasts as long as the returned folder.
fn open(
    query: &Query,
    context: Context,
    device_name: String,
) -> Result<(TrainedModel, Option<Scratch>)> {
    if let Some(params) = &query.pretrained {
        return Ok((TrainedModel::pretrained((**params).clone())?, None));
    }
    let run = RunFolder::new(&query.result);
    if let Some(choice) = query.checkpoint {
        let step = snapshot::make(&run, choice, context, device_name, None)?;
        if choice != CheckpointChoice::Step(step) {
            warn(msg!("checkpoint-used", step = step))?;
        }
        return Ok((TrainedModel::open(run.snapshot(step).path())?, None));
    }
    if run.checkpoint_steps().is_empty() || run.read_summary()?.is_some() {
        return Ok((TrainedModel::open(&query.result)?, None));
    }
    let (scratch, step) =
        snapshot::make_temporary(&run, CheckpointChoice::Newest, context, device_name, None)?;
    warn(msg!("run-unfinished-used", path = run.path(), step = step))?;
    Ok((TrainedModel::open(&scratch.staging())?, Some(scratch)))
}

fn answer(query: &Query) -> Result<()> {
    let questions = matches!(query.action, Action::Converse).then(converse::listen);
    let settings = Device { device: query.device.clone(), ..Device::default() };
    let hardware = hardware::probe_for(&settings);
    let gpu = hardware.choose(&settings)?;
    let (mut context, warnings) = crate::parity::choose(Context::new(&hardware, gpu))?;
    warnings.into_iter().try_for_each(warn)?;
    let (mut trained, _temporary) = open(query, context, hardware.describe(gpu))?;
    // A CPU takes bf16 only for a run that was trained in it, so that it repeats the run's own figures.
    let precision = trained.summary.as_ref().and_then(|summary| summary.precision);
    context.budget.dtypes.is_cpu_with_bf16 &= precision == Some(Dtype::Bf16);
    let _no_grad = tch::no_grad_guard();
    let result = match &query.action {
        Action::Evaluate(request) => serde_json::json!(load(&trained, context)?.evaluate(request)?),
        Action::Predict { data_path, max_new_tokens } => {
            return load(&trained, context)?.predict(data_path, *max_new_tokens);
        }
        Action::Export { request, output } => {
            serde_json::json!(export::convert(&trained, *request, output, context)?)
        }
        Action::Converse => {
            // A person who chats with the model does so today.
            trained.summary.iter_mut().for_each(|summary| summary.template_time = None);
            if gpu.is_none() && context.precision(&trained.params).is_emulated() {
                // Half precision that a CPU lacks only slows a reply.
                trained.params.device.mixed_precision = MixedPrecision::No;
                trained.params.quantization.bnb_4bit_compute_dtype = None;
            }
            let model = load(&trained, context)?;
            return converse::serve(&*model, questions.expect("it listens"), &query.result);
        }
    };
    Ok(say(Answer::Result(result))?)
}
