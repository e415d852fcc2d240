//! Defines the JSON lines by which `nibble` asks a trainer to use a finished run, and the trainer
//! answers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    CheckpointChoice, Completion, Delta, EvalRequest, ExportRequest, GenerationSettings, Phase,
};
use crate::params::Params;
use crate::util::i18n::Message;

/// A query is the first line of a trainer's input.
#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    /// This is a run folder, or an export that Nibble can load.
    pub result: PathBuf,
    /// Without a checkpoint, a finished run's result is used, and any other run's newest checkpoint.
    pub checkpoint: Option<CheckpointChoice>,
    /// With these parameters, their `model` is used as it is, in place of a result.
    pub pretrained: Option<Box<Params>>,
    pub device: String,
    pub action: Action,
}

impl Query {
    pub fn new(result: PathBuf, step: Option<u64>, device: String, action: Action) -> Query {
        Query {
            result,
            checkpoint: step.map(CheckpointChoice::Step),
            pretrained: None,
            device,
            action,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Evaluate(EvalRequest),
    Predict {
        data_path: String,
        max_new_tokens: u32,
    },
    Export {
        request: ExportRequest,
        output: PathBuf,
    },
    /// Each later line is a [`NumberedQuestion`]. The trainer exits when its input ends.
    Converse,
}

/// A trainer answers this many questions at once however long they are, and more if their KV caches fit.
pub const QUESTIONS_TOGETHER: usize = 4;

/// Asks a question, or with none cancels the earlier question of this number.
#[derive(Debug, Serialize, Deserialize)]
pub struct NumberedQuestion {
    pub number: u64,
    pub question: Option<Question>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Chat {
        messages: Vec<Value>,
        /// The messages are about these images, which are in base64.
        images: Vec<String>,
        is_for_base: bool,
        writing: GenerationSettings,
    },
    /// It is answered by [`Answer::Deltas`], and then by a result with the `usage` and the `unused_variables`.
    Complete(Box<Completion>),
    /// It is answered by a result with the `embeddings`, the `tokens` and the number of `truncated` texts.
    Embed(Vec<String>),
    Image {
        base64: String,
    },
    /// These are texts by the names of the task's inputs, or a table's row.
    Inputs(crate::params::Values),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Progress {
        phase: Phase,
        done: u64,
        total: u64,
    },
    /// This is the next piece of a streamed reply.
    Text(String),
    /// These are the next pieces of a completion's replies.
    Deltas(Vec<Delta>),
    Result(Value),
    Warning(Message),
    Failed(Message),
    /// This answers the question of this number. A result or a failure is its last answer.
    To(u64, Box<Answer>),
}
