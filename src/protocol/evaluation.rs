//! Describes a request to evaluate a model, and the generated replies that an evaluation scores.

use std::fs;
use std::io;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Metrics, RunFolder};
use crate::io::files::write_json;
use crate::params::Split;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default)]
pub struct EvalRequest {
    /// Scores this data; repeat it to score several sets apart [default: a text job's validation rows]
    #[arg(long, alias = "data_path", value_name = "PATH")]
    pub data_path: Vec<String>,
    /// Scores this split, where the data has splits [default: test, or else validation]
    #[arg(long)]
    pub split: Option<String>,
    /// Also scores generated replies by exact_match, rouge_l, bleu or tool_call_accuracy, or by none
    /// [default: the run's eval_metrics]
    #[arg(long, aliases = ["eval-metrics", "eval_metrics"], value_delimiter = ',', value_name = "NAMES")]
    pub metrics: Vec<String>,
    /// Picks the answer out of a reply for exact_match: the last match, or its first group
    #[arg(long, alias = "answer_pattern", value_name = "REGEX", allow_hyphen_values = true)]
    pub answer_pattern: Option<String>,
    /// Limits the length of a generated reply [default: the run's, and at least 256]
    #[arg(long, alias = "max_new_tokens", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_new_tokens: Option<u32>,
    /// Scores only the first rows of each set
    #[arg(long, alias = "max_rows", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_rows: Option<u32>,
    /// Also scores the language model as it was before this run
    #[arg(long, alias = "with_base")]
    pub with_base: bool,
}

impl EvalRequest {
    /// This value of `metrics` switches off those of the run.
    pub const NO_METRICS: &str = "none";
}

/// What a trainer answers to an [`EvalRequest`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evaluated {
    pub metrics: Value,
    pub base: Option<Metrics>,
    pub replies: Vec<ComparedReply>,
}

/// A generated reply, with its reference.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScoredReply {
    pub set: String,
    /// This is the last turn of the prompt.
    pub prompt: String,
    pub reference: String,
    pub output: String,
    /// Each tool call has a `name` and `arguments`.
    pub reference_calls: Vec<Value>,
    pub calls: Vec<Value>,
    /// Whether the reply reached `max_new_tokens`.
    pub is_cut: bool,
    pub scores: Metrics,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ComparedReply {
    pub set: String,
    pub prompt: String,
    pub reference: String,
    pub before: Option<ShownReply>,
    pub after: ShownReply,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShownReply {
    pub output: String,
    pub finish_reason: String,
    pub scores: Metrics,
}

/// Writes a text and its tool calls, one call to a line.
fn with_calls(text: String, calls: &[Value]) -> String {
    let lines = (!text.is_empty()).then_some(text).into_iter();
    Vec::from_iter(lines.chain(calls.iter().map(Value::to_string))).join("\n")
}

impl ComparedReply {
    /// Pairs the replies to the same prompts. The lowest scores come first, by the first of `metrics`
    /// that a reply has.
    pub fn table(
        before: Vec<ScoredReply>,
        after: Vec<ScoredReply>,
        metrics: &[impl ToString],
    ) -> Vec<ComparedReply> {
        let shown = |reply: ScoredReply| ShownReply {
            output: with_calls(reply.output, &reply.calls),
            finish_reason: if reply.is_cut { "length" } else { "stop" }.to_owned(),
            scores: reply.scores,
        };
        let mut before = before.into_iter();
        let mut rows = Vec::from_iter(after.into_iter().map(|reply| ComparedReply {
            set: reply.set.clone(),
            prompt: reply.prompt.clone(),
            reference: with_calls(reply.reference.clone(), &reply.reference_calls),
            before: before.next().map(shown),
            after: shown(reply),
        }));
        let names = Vec::from_iter(metrics.iter().map(ToString::to_string));
        let scores = |row: &ComparedReply| {
            Vec::from_iter(names.iter().filter_map(|name| row.after.scores.get(name).copied()))
        };
        rows.sort_by(|a, b| scores(a).partial_cmp(&scores(b)).unwrap_or(std::cmp::Ordering::Equal));
        rows
    }
}

impl RunFolder {
    fn replies_file(&self, split: Split, step: u64) -> PathBuf {
        self.path().join(format!("replies/{split}-{step}.json"))
    }

    pub fn write_replies(
        &self,
        split: Split,
        step: u64,
        replies: &[ScoredReply],
    ) -> io::Result<()> {
        fs::create_dir_all(self.path().join("replies"))?;
        write_json(&self.replies_file(split, step), &replies)
    }

    /// Reads the replies that the run generated for a split at a step, if it did.
    pub fn read_replies(&self, split: Split, step: u64) -> Option<Vec<ScoredReply>> {
        serde_json::from_slice(&fs::read(self.replies_file(split, step)).ok()?).ok()
    }
}
