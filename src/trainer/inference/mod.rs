//! Loads a trained model to evaluate it, to predict with it or to answer questions.

mod batch;
mod completion;
mod grammar;
mod images;
mod in_order;
mod reply;
mod table;
mod text;
mod text_evaluation;
mod vocabulary;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use nibble::data::{Source, VALID_NAMES};
use nibble::io::archive::Entry;
use nibble::msg;
use nibble::params::{Modality, Params};
use nibble::protocol::{Answer, EvalRequest, Evaluated, Question};
use nibble::util::i18n::Message;
use serde_json::Value;

use crate::artifact::trained_model::TrainedModel;
use crate::runtime::context::Context;
use crate::runtime::stdout::{progress, say, warn};

/// The streamed answers to one question, each computed on demand. The last is `Answer::Result`.
pub type Answers<'a> = Box<dyn Iterator<Item = Result<Answer>> + 'a>;

/// A trained model that is loaded for inference. Each modality has one implementation.
pub trait InferenceModel {
    fn evaluate(&self, request: &EvalRequest) -> Result<Evaluated>;

    /// Prints a prediction for each row.
    fn predict(&self, data_path: &str, max_new_tokens: u32) -> Result<()>;

    /// Answers one question from the playground or the API.
    fn answer(&self, question: Question) -> Result<Answers<'_>>;

    /// Returns the loss on the first `max_rows` rows of a job's final evaluation, and the number of
    /// rows that it scored.
    fn eval_loss(&self, job: &Params, max_rows: usize) -> Result<(f64, usize)>;
}

pub fn load(trained: &TrainedModel, context: Context) -> Result<Box<dyn InferenceModel + '_>> {
    Ok(match trained.params.job.task.spec().modality {
        Modality::Text => Box::new(text::TextInference::load(trained, context)?),
        Modality::Image => Box::new(images::ImageInference::load(trained, context)?),
        Modality::Table => Box::new(table::TableInference::load(trained, context)?),
    })
}

/// Returns the names of the split that is evaluated or predicted by default.
fn default_eval_splits() -> Vec<&'static str> {
    [&["test"], VALID_NAMES].concat()
}

/// Returns the names that the split of a request may have.
fn split_names(request: &EvalRequest) -> Vec<&str> {
    match request.split.as_deref() {
        Some("val") => VALID_NAMES.to_vec(),
        Some(name) => vec![name],
        None => default_eval_splits(),
    }
}

/// Warns if a split was asked for and the data has none.
fn warn_of_missing_split(request: &EvalRequest, source: &Source) -> Result<(), Message> {
    let idle = request.split.as_ref().filter(|_| source.is_whole_file());
    idle.map_or(Ok(()), |name| warn(msg!("eval-no-parts", path = source.name(), name = name)))
}

/// Refuses the options that only a model which writes replies has.
fn refuse_reply_options(request: &EvalRequest) -> Result<(), Message> {
    let options = [
        ("metrics", !request.metrics.is_empty()),
        ("answer_pattern", request.answer_pattern.is_some()),
        ("with_base", request.with_base),
    ];
    let given = options.into_iter().find(|(_, is_given)| *is_given);
    given.map_or(Ok(()), |(name, _)| Err(msg!("eval-needs-chat-model", name = name)))
}

/// Returns the one path of a request to a model of images or tables.
fn only_path(request: &EvalRequest) -> Result<&str, Message> {
    refuse_reply_options(request)?;
    match (&request.data_path[..], request.max_new_tokens) {
        (_, Some(_)) => Err(msg!("eval-needs-chat-model", name = "max_new_tokens")),
        ([only], None) => Ok(only),
        (_, None) => Err(msg!("eval-needs-one-path")),
    }
}

/// Returns a prediction with `key` as its first field, which identifies the row that it is for.
fn keyed_result(key: &str, place: impl Into<Value>, prediction: Value) -> Answer {
    let Value::Object(fields) = prediction else { unreachable!("a prediction is an object") };
    Answer::Result([(key.to_owned(), place.into())].into_iter().chain(fields).collect())
}

/// Decodes the image that came with a question, and checks that it can be read.
fn decode_image(base64: &str) -> Result<Entry, Message> {
    let file = Entry::in_memory(
        "image".into(),
        BASE64_STANDARD.decode(base64).map_err(|_| msg!("question-needs-image"))?,
    );
    match nibble::data::image::read(&file) {
        Err(reason) if reason.key == "image-unreadable" => Err(msg!("question-bad-image")),
        outcome => outcome.map(|_| file),
    }
}
