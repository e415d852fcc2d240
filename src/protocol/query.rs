//! What `nibble` asks a trainer to do with a finished run, and the lines that it answers with.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ExportRequest, Phase};
use crate::util::i18n::Message;

/// The first line of a trainer's input.
#[derive(Debug, Serialize, Deserialize)]
pub struct Query {
    /// A run's folder, or an export that Nibble loads.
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
    /// Each later line is an [`NumberedQuestion`]. The trainer ends with its input.
    Converse,
}

/// With no question, it withdraws the one of this number.
#[derive(Debug, Serialize, Deserialize)]
pub struct NumberedQuestion {
    pub number: u64,
    pub question: Option<Question>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    Chat {
        messages: Vec<Value>,
        /// What they are about, in base64.
        image: Option<String>,
        is_for_base: bool,
        writing: GenerationSettings,
    },
    Image {
        base64: String,
    },
    /// Texts, by the names of the task's inputs; or a table's row.
    Inputs(crate::params::Values),
}

/// How a reply is written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GenerationSettings {
    pub max_tokens: u32,
    /// 0 takes the likeliest token each time.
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
    /// More of a reply.
    Text(String),
    Result(Value),
    Warning(Message),
    Failed(Message),
    /// About one question, which a result or a failure ends.
    To(u64, Box<Answer>),
}
