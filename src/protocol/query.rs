//! Defines the JSON lines by which `nibble` asks a trainer to use a finished run, and the trainer
//! answers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ExportRequest, Phase};
use crate::util::i18n::Message;

/// A query is the first line of a trainer's input.
#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    /// This is a run folder, or an export that Nibble can load.
    pub result: PathBuf,
    pub device: String,
    pub action: Action,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    Evaluate {
        data_path: String,
        split: Option<String>,
    },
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
    Image {
        base64: String,
    },
    /// These are texts by the names of the task's inputs, or a table's row.
    Inputs(crate::params::Values),
}

/// Holds the sampling parameters of one reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GenerationSettings {
    pub max_tokens: u32,
    /// A temperature of 0 decodes greedily.
    pub temperature: f64,
    pub top_p: f64,
    pub seed: u64,
    pub stop: Vec<String>,
}

impl GenerationSettings {
    pub fn greedy(max_tokens: u32) -> GenerationSettings {
        GenerationSettings { max_tokens, temperature: 0.0, top_p: 1.0, seed: 0, stop: Vec::new() }
    }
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
    Result(Value),
    Warning(Message),
    Failed(Message),
    /// This answers the question of this number. A result or a failure is its last answer.
    To(u64, Box<Answer>),
}
