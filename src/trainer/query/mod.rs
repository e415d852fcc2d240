//! Using a finished run. A query comes as JSON, and its answers go out as JSON lines.

mod converse;
mod images;
mod reply;
mod table;
mod text;

use std::cell::Cell;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use nibble::archive::Entry;
use nibble::dataset::{Source, VALID_NAMES};
use nibble::files::unwritable;
use nibble::i18n::Message;
use nibble::msg;
use nibble::params::{Device, MixedPrecision, Params, Task};
use nibble::run::{Action, Answer, Phase, Query, Question};
use serde_json::Value;

use crate::context::Context;
use crate::finished::Finished;
use crate::{export, failure, hardware};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The answers to one question, each worked out when it is asked for. The last is a result.
type Answers<'a> = Box<dyn Iterator<Item = Result<Answer>> + 'a>;

/// A loaded result.
pub trait Usable {
    /// `names` are those of the part to score, and `split` the one that was asked for, if any.
    fn evaluate(&self, data_path: &str, names: &[&str], split: Option<&str>) -> Result<Value>;

    /// Says a result for each row.
    fn predict(&self, data_path: &str, max_new_tokens: u32) -> Result<()>;

    fn answer(&self, question: Question) -> Result<Answers<'_>>;

    /// The loss on the first rows of a job's final evaluation, and how many those are.
    fn loss_on_scored(&self, job: &Params, most_rows: usize) -> Result<(f64, usize)>;
}

pub fn load(finished: &Finished, context: Context) -> Result<Box<dyn Usable + '_>> {
    Ok(match finished.params.job.task {
        Task::Tabular => Box::new(table::TableModel::load(finished, context)?),
        task if task.is_vision() => Box::new(images::Looking::load(finished, context)?),
        _ => Box::new(text::TextModel::load(finished, context)?),
    })
}

/// The names of the part that is scored or predicted, unless another is asked for.
fn predicted_parts() -> Vec<&'static str> {
    [&["test"], VALID_NAMES].concat()
}

/// With a warning if a part was asked for of what has none.
fn scored_source(data_path: &str, names: &[&str], split: Option<&str>) -> Result<Source> {
    let source = Source::given(data_path, names)?;
    if let Some(name) = split.filter(|_| source.is_whole_file()) {
        warn(msg!("eval-no-parts", path = source.name(), name = name))?;
    }
    Ok(source)
}

/// A prediction, after what tells its row.
fn result_at(key: &str, place: impl Into<Value>, prediction: Value) -> Answer {
    let Value::Object(fields) = prediction else { unreachable!("a prediction is an object") };
    Answer::Result([(key.to_owned(), place.into())].into_iter().chain(fields).collect())
}

/// An image that came with a question, if it can be read.
fn given_image(base64: &str) -> Result<Entry, Message> {
    let file =
        Entry::in_memory("image".into(), BASE64_STANDARD.decode(base64).map_err(|_| msg!("question-needs-image"))?);
    match nibble::images::read(&file) {
        Err(reason) if reason.key == "image-unreadable" => Err(msg!("question-bad-image")),
        outcome => outcome.map(|_| file),
    }
}

pub fn run() -> Result<u8> {
    give_way_to_jobs();
    let query: Query = serde_json::from_str(&std::io::stdin().lines().next().transpose()?.unwrap_or_default())?;
    let Err(error) = failure::catching_panics(|| answer(&query)) else { return Ok(0) };
    let place = if let Action::Export { output, .. } = &query.action { output } else { &query.result };
    let message = failure::explain(&error, place);
    let code = failure::exit_code(&message);
    Ok(say(Answer::Failed(message)).map(|()| code)?)
}

/// A training job gets the cores first, and when memory runs out the system ends this process and not that one.
fn give_way_to_jobs() {
    rustix::process::nice(5).ok();
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
}

fn say(answer: Answer) -> Result<(), Message> {
    writeln!(std::io::stdout(), "{}", serde_json::json!(answer)).map_err(|error| unwritable("stdout".as_ref(), error))
}

pub fn warn(message: Message) -> Result<(), Message> {
    say(Answer::Warning(message))
}

/// Cheap enough to call for each row.
pub fn progress(phase: Phase, done: u64, total: u64) -> Result<(), Message> {
    thread_local!(static LAST: Cell<Option<(Phase, Instant)>> = const { Cell::new(None) });
    if LAST.get().is_some_and(|(last, at)| last == phase && at.elapsed() < PROGRESS_INTERVAL) {
        return Ok(());
    }
    LAST.set(Some((phase, Instant::now())));
    say(Answer::Progress { phase, done, total })
}

fn answer(query: &Query) -> Result<()> {
    let questions = matches!(query.action, Action::Converse).then(converse::listen);
    let mut finished = Finished::open(&query.result)?;
    let settings = Device { device: query.device.clone(), ..Device::default() };
    let hardware = hardware::probe_for(&settings);
    let gpu = hardware.choose(&settings)?;
    let (context, warnings) = crate::twins::choose(Context::new(&hardware, gpu))?;
    warnings.into_iter().try_for_each(warn)?;
    let _no_grad = tch::no_grad_guard();
    let result = match &query.action {
        Action::Evaluate { data_path, split } => {
            let names = match split.as_deref() {
                Some("val") => VALID_NAMES.to_vec(),
                Some(name) => vec![name],
                None => predicted_parts(),
            };
            load(&finished, context)?.evaluate(data_path, &names, split.as_deref())?
        }
        Action::Predict { data_path, max_new_tokens } => {
            return load(&finished, context)?.predict(data_path, *max_new_tokens);
        }
        Action::Export { request, output } => serde_json::json!(export::convert(&finished, *request, output, context)?),
        Action::Converse => {
            if gpu.is_none() {
                // On a CPU, half precision only slows a reply.
                finished.params.device.mixed_precision = MixedPrecision::No;
                finished.params.quantization.bnb_4bit_compute_dtype = None;
            }
            return converse::serve(&*load(&finished, context)?, questions.expect("it listens"), &query.result);
        }
    };
    Ok(say(Answer::Result(result))?)
}
