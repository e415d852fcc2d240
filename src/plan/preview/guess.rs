//! Guesses the task and lists the columns of data for which neither is known yet.

use crate::data::{Dataset, Example, Opened, Sources, job_for_each_source};
use crate::io::archive::Archive;
use crate::io::extensions::is_image_file;
use crate::params::columns::Layout;
use crate::params::task_columns::layouts_to_guess;
use crate::params::{Data, Objective, Params, RowKind, Task};

const ROWS_TRIED: usize = 20;

/// Returns the job with its first source alone.
fn first_source(params: &Params) -> Params {
    job_for_each_source(params).map_or_else(|_| params.clone(), |mut all| all.remove(0).0)
}

/// Lists the training data's columns. The list is empty if the data cannot be read, and the preview
/// says why.
pub fn columns(params: &Params) -> Vec<String> {
    let params = &first_source(params);
    let data = Data { valid_path: None, valid_split: None, ..params.data.clone() };
    let opened = Sources::of_job(&Params { data, ..params.clone() })
        .and_then(|sources| Opened::new(&sources.train, params.job.task));
    opened.map(|opened| opened.columns()).unwrap_or_default()
}

/// Returns the first task whose columns are there by name, and which can use most of the first
/// rows.
pub fn likeliest_task(params: &Params) -> Task {
    let params = &first_source(params);
    let source = Sources::of_job(params).ok().map(|sources| sources.train);
    let opened = source.as_ref().and_then(|source| Opened::new(source, params.job.task).ok());
    let fits = |&(task, layout): &(Task, &Layout)| {
        let mut params = params.clone();
        params.job.task = task;
        params.training.trainer = layout.trainer;
        let is_named = opened
            .as_ref()
            .is_some_and(|opened| opened.mapping(&params).is_ok_and(|mapping| !mapping.is_guess));
        let dataset = source
            .as_ref()
            .filter(|_| is_named)
            .and_then(|source| Dataset::open(source, &params).ok());
        dataset.is_some_and(|dataset| {
            let rows = Vec::from_iter(dataset.examples.take(ROWS_TRIED).flatten());
            let usable = Vec::from_iter(rows.iter().flat_map(|row| &row.content));
            2 * usable.len() > rows.len() && is_typical(task, &usable)
        })
    };
    let mut detecting = params.clone();
    detecting.job.task = Task::ObjectDetection;
    if source
        .as_ref()
        .and_then(|source| Dataset::open(source, &detecting).ok())
        .is_some_and(|data| !data.mapping.is_guess)
    {
        return Task::ObjectDetection;
    }
    let has_images = || {
        Archive::find(params.data.data_path.first(), params.job.hub)
            .is_ok_and(|archive| archive.files.iter().any(|file| is_image_file(&file.name)))
    };
    layouts_to_guess().into_iter().find(fits).map(|(task, _)| task).unwrap_or_else(|| match &source
    {
        _ if has_images() => Task::ImageClassification,
        Some(source) if source.is_plain_text() => Task::LlmPretrain,
        _ if opened.as_ref().is_some_and(|opened| opened.columns().len() > 3) => Task::Tabular,
        _ => Task::LlmSft,
    })
}

/// Whether the examples are typical of the task. Some tasks can read data that is seldom meant for
/// them.
fn is_typical(task: Task, examples: &[&Example]) -> bool {
    let is_class_number = |example: &&Example| {
        let target = if let Example::Fields(fields) = example {
            fields.values["target"].as_f64()
        } else {
            None
        };
        target.is_some_and(|number| number.fract() == 0.0 && number < 20.0)
    };
    if task.spec().rows == RowKind::Chats {
        return examples.iter().any(|example| matches!(example, Example::Chat(_)));
    }
    task.spec().objective != Objective::Regression || !examples.iter().all(is_class_number)
}
