//! Chooses the smallest model of several finished jobs whose quality is within a tolerance.

use nibble::metrics;
use nibble::params::task_columns::column_params;
use nibble::params::{Field, Split};
use schemars::JsonSchema;
use serde::Serialize;

use crate::store::{Job, JobId};

pub const MAX_TOLERANCE: f64 = 1000.0;

#[derive(Serialize, JsonSchema)]
pub struct Tradeoff {
    /// Quality is measured by a language model's `loss`, and otherwise by the task's first metric.
    pub metric: &'static str,
    /// This is in percent of the reference's loss or error, or in points of any other metric.
    pub tolerance: f64,
    /// The others are compared with this job: the best unquantized one, or else the best.
    pub reference: Option<JobId>,
    /// This finished job has the smallest model within the tolerance.
    pub choice: Option<JobId>,
    /// This is the worst quality within the tolerance.
    pub limit: Option<f64>,
    /// These jobs have no final evaluation, so nothing is known of their quality.
    pub unscored: Vec<JobId>,
    /// These jobs were scored on other rows than the first one that has a score, and are left out.
    pub incomparable: Vec<JobId>,
}

pub fn metric_of(job: &Job) -> &'static str {
    let task = job.params.job.task;
    let known = job
        .summary
        .as_ref()
        .and_then(|summary| summary.eval.as_ref())
        .or(job.state.eval_before.as_ref());
    let own = task
        .spec()
        .metrics
        .iter()
        .find(|name| known.is_none_or(|metrics| metrics.contains_key(**name)));
    own.filter(|_| !task.is_causal()).unwrap_or(&"loss")
}

/// Returns a job's model size and quality, once it has both.
pub fn point(job: &Job, metric: &str) -> Option<(u64, f64)> {
    let summary = job.summary.as_ref()?;
    Some((summary.model_bytes, *summary.eval.as_ref()?.get(metric)?))
}

/// These parameters choose the rows that are scored. The columns and the split's seed do so too.
const ROW_CHOICES: &str = "data_path valid_path train_split valid_split valid_ratio split total_samples \
    max_train_rows trainer";
/// With validation data of their own, jobs may differ in these.
const TRAINING_ROW_CHOICES: [&str; 3] = ["data_path", "train_split", "max_train_rows"];
/// A language model's loss is a mean over tokens, and these decide what the tokens are.
const TOKEN_CHOICES: &str = "model tokenizer max_length truncation system_prompt chat_template";

/// Returns whether two jobs' final evaluations score the same rows for the same task.
fn is_comparable(a: &Job, b: &Job) -> bool {
    let task = a.params.job.task;
    if task != b.params.job.task {
        return false;
    }
    let [of_a, of_b] = [a, b].map(|job| job.summary.as_ref()?.eval_rows_hash.as_ref());
    if of_a.is_some() && of_a == of_b {
        return true;
    }
    let is_scored_on_validation = |job: &Job| {
        job.summary.as_ref().is_none_or(|summary| summary.eval_split == Some(Split::Val))
    };
    let own_rows = a
        .params
        .data
        .valid_path
        .as_ref()
        .filter(|_| [a, b].into_iter().all(is_scored_on_validation));
    // A source's options may ask for a sample of its rows, and images are always sampled.
    let is_sampled = own_rows
        .is_none_or(|paths| task.is_vision() || paths.0.iter().any(|path| path.contains('#')));
    let has_other_tokens = task.is_causal() && of_a.is_some() && of_b.is_some();
    let counts = |field: &Field| {
        let is_among = |names: &str| names.split_whitespace().any(|name| name == field.name);
        let is_column = column_params(task).contains(&&*field.name);
        let is_for_training = own_rows.is_some() && TRAINING_ROW_CHOICES.contains(&&*field.name);
        is_column
            || (is_among(ROW_CHOICES) && !is_for_training)
            || (has_other_tokens && is_among(TOKEN_CHOICES))
    };
    let has_same_sample = !is_sampled || a.params.split_seed() == b.params.split_seed();
    has_same_sample && a.params.differences(&b.params, counts).is_empty()
}

fn has_score(job: &Job) -> bool {
    point(job, metric_of(job)).is_some()
}

/// Returns the job that the others are held against: the first that has a score, or else the first.
pub fn first_scored<'a>(jobs: &[&'a Job]) -> Option<&'a Job> {
    jobs.iter().find(|job| has_score(job)).or(jobs.first()).copied()
}

impl Tradeoff {
    /// The first job that has a final evaluation decides the metric, and jobs that cannot be compared
    /// with it are left out.
    pub fn among(jobs: &[&Job], tolerance: Option<f64>) -> Tradeoff {
        let first = first_scored(jobs);
        let metric = first.map_or("loss", metric_of);
        let lower_is_better = metrics::lower_is_better(metric);
        let tolerance = tolerance.unwrap_or(if lower_is_better { 5.0 } else { 2.0 });
        let badness = |quality: f64| if lower_is_better { quality } else { -quality };
        let (evaluated, unscored): (Vec<&Job>, Vec<&Job>) =
            jobs.iter().partition(|job| has_score(job));
        let (alike, incomparable): (Vec<&Job>, Vec<&Job>) =
            evaluated.into_iter().partition(|job| {
                first.is_some_and(|first| is_comparable(job, first)) && point(job, metric).is_some()
            });
        let alike = alike.into_iter();
        let scored = Vec::from_iter(alike.filter_map(|job| Some((job, point(job, metric)?))));
        let is_quantized = |job: &Job| job.params.quantization.quant_bits > 0;
        let reference = scored.iter().min_by(|(a, (_, of_a)), (b, (_, of_b))| {
            is_quantized(a).cmp(&is_quantized(b)).then(badness(*of_a).total_cmp(&badness(*of_b)))
        });
        let limit = reference.map(|(_, (_, best))| {
            if lower_is_better {
                best * (1.0 + tolerance / 100.0)
            } else {
                best - tolerance / 100.0
            }
        });
        // Without the margin, 68% would not be within 2 points of 70%.
        let within = scored.iter().filter(|(_, (_, quality))| {
            limit.is_some_and(|limit| badness(*quality) <= badness(limit) + 1e-12)
        });
        let choice = within
            .min_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(badness(a.1).total_cmp(&badness(b.1))));
        Tradeoff {
            metric,
            tolerance,
            limit,
            reference: reference.map(|(job, _)| job.id),
            choice: choice.map(|(job, _)| job.id),
            unscored: unscored.iter().map(|job| job.id).collect(),
            incomparable: incomparable.iter().map(|job| job.id).collect(),
        }
    }
}
