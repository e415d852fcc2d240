//! Continued pretraining of a language model on plain text.

use super::models::LANGUAGE_MODELS;
use super::{Backbone, LANGUAGE_MODEL_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::io::samples::INTRO_SAMPLE;
use crate::params::columns::{DOCUMENTS, Kind, layout, slot};

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::Documents,
    objective: Objective::NextToken,
    backbones: &[Backbone::Decoder],
    layouts: &[layout(130, &[slot("text_column", "text", Kind::Text, DOCUMENTS)])],
    truncates: false,
    inputs: &["text"],
    metrics: &["accuracy"],
    suggested_models: LANGUAGE_MODELS,
    sample: Some(INTRO_SAMPLE),
    exports: LANGUAGE_MODEL_EXPORTS,
    defaults: |_| Vec::new(),
};
