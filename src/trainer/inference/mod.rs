//! Loads a trained model to evaluate it, to predict with it or to answer questions.

mod batch;
mod images;
mod in_order;
mod reply;
mod table;
mod text;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use nibble::data::{Source, VALID_NAMES};
use nibble::io::archive::Entry;
use nibble::msg;
use nibble::params::{Modality, Params};
use nibble::protocol::{Answer, Question};
use nibble::util::i18n::Message;
use serde_json::Value;

use crate::artifact::trained_model::TrainedModel;
use crate::runtime::context::Context;
use crate::runtime::stdout::{progress, say, warn};

/// The streamed answers to one question, each computed on demand. The last is `Answer::Result`.
pub type Answers<'a> = Box<dyn Iterator<Item = Result<Answer>> + 'a>;

/// A trained model that is loaded for inference. Each modality has one implementation.
pub trait InferenceModel {
    /// Returns the metrics on one split of the data. `split_names` are the names that the split may
    /// have, and `split` is the one that the user asked for, if any.
    fn evaluate(&self, data_path: &str, split_names: &[&str], split: Option<&str>)
    -> Result<Value>;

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
pub fn default_eval_splits() -> Vec<&'static str> {
    [&["test"], VALID_NAMES].concat()
}

/// Opens the split to evaluate. It warns if a split was asked for and the data has none.
fn eval_source(
    data_path: &str,
    split_names: &[&str],
    split: Option<&str>,
    run: &Params,
) -> Result<Source> {
    let source = Source::given(data_path, split_names, run)?;
    if let Some(name) = split.filter(|_| source.is_whole_file()) {
        warn(msg!("eval-no-parts", path = source.name(), name = name))?;
    }
    Ok(source)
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
