//! One class for each text.

use serde_json::json;

use super::models::{CHINESE_BERT, DISTILBERT, MINILM, XLM_ROBERTA};
use super::{Backbone, CHECKPOINT_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{Kind, LABEL, TEXTS, layout, slot};
use crate::params::defaults;

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::LabelledTexts,
    objective: Objective::Classification,
    backbones: &[Backbone::Encoder, Backbone::Decoder],
    layouts: &[layout(120, &[slot("text_column", "text", Kind::Text, TEXTS), LABEL])],
    truncates: true,
    inputs: &["text"],
    metrics: &["accuracy", "macro_f1", "auc"],
    suggested_models: &[DISTILBERT, MINILM, CHINESE_BERT, XLM_ROBERTA],
    sample: None,
    exports: CHECKPOINT_EXPORTS,
    defaults: |job| {
        defaults::for_small_text_models(
            job,
            json!({"epochs": 5, "train_batch_size": 32, "learning_rate": 2e-3}),
            5e-5,
        )
    },
};
