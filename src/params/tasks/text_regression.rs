//! One number for each text.

use serde_json::json;

use super::models::{CHINESE_BERT, DISTILBERT, MINILM, MODERN_BERT, XLM_ROBERTA};
use super::{Backbone, CHECKPOINT_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{Kind, SCORE, TEXTS, layout, slot};
use crate::params::defaults;

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::LabelledTexts,
    objective: Objective::Regression,
    backbones: &[Backbone::Encoder, Backbone::Decoder],
    layouts: &[layout(100, &[slot("text_column", "text", Kind::Text, TEXTS), SCORE])],
    truncates: true,
    inputs: &["text"],
    metrics: &["rmse", "mae", "r2"],
    suggested_models: &[DISTILBERT, MINILM, CHINESE_BERT, MODERN_BERT, XLM_ROBERTA],
    sample: None,
    exports: CHECKPOINT_EXPORTS,
    defaults: |job| defaults::for_small_text_models(job, json!({}), 5e-5),
};
