//! `nibble eval`, `predict` and `export` each send one query to a trainer and print its answers.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nibble::io::files::{absolute, unwritable};
use nibble::io::hub::is_repo_id;
use nibble::model::MANIFEST;
use nibble::params::{Params, Request};
use nibble::protocol::{
    Action, Answer, CheckpointChoice, EvalRequest, Evaluated, Event, Query, Record, RunFolder,
    RunState,
};
use nibble::util::error::{AtField, FieldError};
use nibble::util::i18n::Lang;
use serde_json::{Value, json};

use super::progress::ProgressDisplay;
use crate::trainer;

#[derive(clap::Args)]
pub struct Model {
    /// Reads this run folder, or its packed, merged or bnb export
    run: String,
    /// Uses the checkpoint of this step, or best, or last [default: the result, or a stopped run's last]
    #[arg(long, value_name = "STEP")]
    checkpoint: Option<String>,
}

/// A model that is run on data. It may be one that Nibble has not trained.
#[derive(clap::Args)]
pub struct Input {
    #[command(flatten)]
    model: Model,
    /// Uses an untrained model for this task. RUN is then its folder or its id on a hub [default: llm-sft]
    #[arg(long)]
    task: Option<String>,
    /// Finds an untrained model, and the data, on this hub
    #[arg(long)]
    hub: Option<String>,
    /// Runs on auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: String,
}

#[derive(clap::Args)]
pub struct EvalArguments {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    request: EvalRequest,
    /// Writes each prompt with its reference and replies to this JSON Lines file, the worst first
    #[arg(long, value_name = "FILE")]
    replies: Option<PathBuf>,
}

/// Resolves a few parameters, and ignores that the others are missing.
fn resolve(given: &[(&str, Option<&str>)]) -> Result<Params, FieldError> {
    let (params, diagnostics) =
        Request::new(given.iter().map(|(name, value)| ((*name).to_owned(), json!(value))))
            .resolve();
    let is_own = |error: &FieldError| given.iter().any(|(name, _)| *name == error.field);
    diagnostics.errors.into_iter().find(is_own).map_or(Ok(params), Err)
}

impl Model {
    pub fn query(&self, device: &str, action: Action) -> Result<Query, FieldError> {
        let checkpoint = self
            .checkpoint
            .as_deref()
            .map(str::parse::<CheckpointChoice>)
            .transpose()
            .at("checkpoint")?;
        let device = resolve(&[("device", Some(device))])?.device.device;
        Ok(Query { result: absolute(&self.run), checkpoint, pretrained: None, device, action })
    }

    /// Whether this names a model that is neither a run's nor an export of one.
    fn is_untrained(&self) -> bool {
        let path = absolute(&self.run);
        let is_of_run = path.parent().is_some_and(|run| RunFolder::new(run).job().exists());
        let is_on_hub = self.run.contains('/')
            && is_repo_id(&self.run)
            && !path.parent().is_some_and(Path::exists);
        is_on_hub
            || (path.join("config.json").exists() && !path.join(MANIFEST).exists() && !is_of_run)
    }
}

impl Input {
    pub fn query(self, action: Action) -> Result<Query> {
        let Input { model, task, hub, device } = self;
        let mut query = model.query(&device, action)?;
        if task.is_some() || hub.is_some() || model.is_untrained() {
            if query.checkpoint.is_some() {
                return Err(nibble::msg!("checkpoints-none").into());
            }
            let given = [
                ("model", Some(&*model.run)),
                ("task", task.as_deref().or(Some("llm-sft"))),
                ("hub", hub.as_deref()),
            ];
            query.pretrained = Some(resolve(&given)?.into());
        }
        Ok(query)
    }
}

/// Shows a query's progress and warnings. `on_result` returns whether it wants more results.
fn ask(
    query: &Query,
    lang: Lang,
    mut on_result: impl FnMut(&ProgressDisplay, Value) -> bool,
) -> Result<()> {
    let mut display = ProgressDisplay::new(lang);
    let mut state = RunState::default();
    let outcome = trainer::ask(query, |answer| {
        match answer {
            Answer::Result(value) => return on_result(&display, value),
            Answer::Warning(message) => display.warn(&message),
            Answer::Progress { phase, done, total } => {
                state.apply(Record::now(Event::Phase { phase, done, total }));
                display.show(&state);
            }
            _ => {}
        }
        true
    });
    display.finish(&state);
    Ok(outcome?)
}

pub fn run(query: &Query, lang: Lang) -> Result<()> {
    // A reader that has seen enough, as `head` does, ends the work.
    ask(query, lang, |display, value| display.print_result(&value))
}

/// Prints an evaluation's metrics, with the base's under `base`, and writes its replies to `file`.
pub fn print_evaluation(
    Evaluated { mut metrics, base, replies }: Evaluated,
    file: Option<&Path>,
    lang: Lang,
) -> Result<()> {
    if let Some(base) = base {
        metrics["base"] = json!(base);
    }
    let mut display = ProgressDisplay::new(lang);
    display.print_result(&metrics);
    let Some(file) = file else { return Ok(()) };
    if replies.is_empty() {
        display.warn(&nibble::msg!("eval-no-replies"));
    }
    let lines = String::from_iter(replies.iter().map(|reply| format!("{}\n", json!(reply))));
    Ok(std::fs::write(file, lines).map_err(|error| unwritable(file, error))?)
}

pub fn evaluate(
    EvalArguments { input, request, replies }: EvalArguments,
    lang: Lang,
) -> Result<()> {
    let query = input.query(Action::Evaluate(request))?;
    let mut result = Value::Null;
    ask(&query, lang, |_, value| {
        result = value;
        true
    })?;
    print_evaluation(serde_json::from_value(result)?, replies.as_deref(), lang)
}
