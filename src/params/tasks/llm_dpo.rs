//! Direct preference optimization (Rafailov et al., 2023) on pairs of a chosen and a rejected
//! reply.

use serde_json::json;

use super::models::LANGUAGE_MODELS;
use super::{Backbone, LANGUAGE_MODEL_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{Kind, layout, optional, slot};
use crate::params::defaults;

const PAIR_PROMPTS: &str = "prompt conversations instruction question query input messages 问题";

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::PreferencePairs,
    objective: Objective::Dpo,
    backbones: &[Backbone::Decoder],
    layouts: &[layout(
        0,
        &[
            optional(slot("prompt_text_column", "prompt", Kind::Turns, PAIR_PROMPTS)),
            slot(
                "text_column",
                "chosen",
                Kind::Turns,
                "chosen chosen_response response_chosen accepted preferred text",
            ),
            slot(
                "rejected_text_column",
                "rejected",
                Kind::Turns,
                "rejected rejected_response response_rejected rejected_text",
            ),
        ],
    )],
    truncates: true,
    inputs: &["text"],
    metrics: &["accuracy", "margin"],
    suggested_models: LANGUAGE_MODELS,
    sample: None,
    exports: LANGUAGE_MODEL_EXPORTS,
    defaults: |job| defaults::for_preferences(job, json!({"learning_rate": 1e-4})),
};
