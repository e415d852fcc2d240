//! A trained model, loaded to evaluate, to predict or to answer questions.

mod images;
mod reply;
mod table;
mod text;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use nibble::data::{Source, VALID_NAMES};
use nibble::io::archive::Entry;
use nibble::msg;
use nibble::params::{Params, Task};
use nibble::protocol::{Answer, Question};
use nibble::util::i18n::Message;
use serde_json::Value;

use crate::artifact::trained_model::TrainedModel;
use crate::runtime::context::Context;
use crate::runtime::stdout::{progress, say, warn};

/// The answers to one question, each worked out when it is asked for. The last is a result.
pub type Answers<'a> = Box<dyn Iterator<Item = Result<Answer>> + 'a>;

/// A loaded result.
pub trait InferenceModel {
    /// `names` are those of the part to score, and `split` the one that was asked for, if any.
    fn evaluate(&self, data_path: &str, names: &[&str], split: Option<&str>) -> Result<Value>;

    /// Says a result for each row.
    fn predict(&self, data_path: &str, max_new_tokens: u32) -> Result<()>;

    fn answer(&self, question: Question) -> Result<Answers<'_>>;

    /// The loss on the first rows of a job's final evaluation, and how many those are.
    fn loss_on_scored(&self, job: &Params, most_rows: usize) -> Result<(f64, usize)>;
}

pub fn load(trained: &TrainedModel, context: Context) -> Result<Box<dyn InferenceModel + '_>> {
    Ok(match trained.params.job.task {
        Task::Tabular => Box::new(table::TableModel::load(trained, context)?),
        task if task.is_vision() => Box::new(images::ImageInference::load(trained, context)?),
        _ => Box::new(text::TextModel::load(trained, context)?),
    })
}

/// The names of the part that is scored or predicted, unless another is asked for.
pub fn predicted_parts() -> Vec<&'static str> {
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
    let file = Entry::in_memory(
        "image".into(),
        BASE64_STANDARD.decode(base64).map_err(|_| msg!("question-needs-image"))?,
    );
    match nibble::data::image::read(&file) {
        Err(reason) if reason.key == "image-unreadable" => Err(msg!("question-bad-image")),
        outcome => outcome.map(|_| file),
    }
}
