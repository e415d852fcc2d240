//! Chooses the smallest model of several finished jobs whose quality is within a tolerance.

use nibble::metrics;
use nibble::params::Split;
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

/// Returns whether two jobs' final evaluations score the same rows for the same task.
pub fn is_comparable(a: &Job, b: &Job) -> bool {
    const SCORED_BY: [&str; 7] =
        ["task", "data_path", "valid_path", "valid_split", "valid_ratio", "split", "total_samples"];
    let has_own_rows = a.params.data.valid_path.is_some()
        && a.summary.as_ref().is_some_and(|summary| summary.eval_split == Some(Split::Val));
    let counts = |name: &str| SCORED_BY.contains(&name) && !(has_own_rows && name == "data_path");
    a.params.differences(&b.params, |field| counts(&field.name)).is_empty()
}

impl Tradeoff {
    /// The first job's task decides the metric, and jobs that cannot be compared with it are left
    /// out.
    pub fn among(jobs: &[&Job], tolerance: Option<f64>) -> Tradeoff {
        let metric = jobs.first().map_or("loss", |job| metric_of(job));
        let lower_is_better = metrics::lower_is_better(metric);
        let tolerance = tolerance.unwrap_or(if lower_is_better { 5.0 } else { 2.0 });
        let badness = |quality: f64| if lower_is_better { quality } else { -quality };
        let alike = jobs.iter().filter(|job| is_comparable(job, jobs[0]));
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
        }
    }
}
