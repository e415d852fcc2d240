//! Supervised fine-tuning of a language model on chats or instructions.

use super::models::LANGUAGE_MODELS;
use super::{Backbone, LANGUAGE_MODEL_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::io::samples::INTRO_SAMPLE;
use crate::params::columns::{Kind, PROMPTS, REPLIES, layout, optional, slot};

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::Chats,
    objective: Objective::NextToken,
    backbones: &[Backbone::Decoder],
    // `data::chat_columns` detects these two columns, since either may stand alone.
    layouts: &[layout(
        80,
        &[
            optional(slot("prompt_text_column", "prompt", Kind::Turns, PROMPTS)),
            slot("text_column", "reply", Kind::Turns, REPLIES),
        ],
    )],
    truncates: true,
    inputs: &["text"],
    metrics: &["accuracy"],
    suggested_models: LANGUAGE_MODELS,
    sample: Some(INTRO_SAMPLE),
    exports: LANGUAGE_MODEL_EXPORTS,
    defaults: |_| Vec::new(),
};
