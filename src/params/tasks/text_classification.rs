//! One class for each text, or with `trainer` set to `multi_label`, any number of them.

use serde_json::json;

use super::models::{CHINESE_BERT, DISTILBERT, MINILM, MODERN_BERT, XLM_ROBERTA};
use super::{Backbone, CHECKPOINT_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{
    Kind, LABEL, LABEL_LIST, Layout, Slot, TEXTS, layout, since_v2, slot,
};
use crate::params::{Trainer, defaults};

const TEXT: Slot = slot("text_column", "text", Kind::Text, TEXTS);

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::LabelledTexts,
    objective: Objective::Classification,
    backbones: &[Backbone::Encoder, Backbone::Decoder],
    layouts: &[
        Layout {
            trainer: Some(Trainer::MultiLabel),
            objective: Some(Objective::MultiLabel),
            ..since_v2(layout(121, &[TEXT, LABEL_LIST]))
        },
        Layout { trainer: Some(Trainer::Classification), ..layout(120, &[TEXT, LABEL]) },
    ],
    truncates: true,
    inputs: &["text"],
    metrics: &["accuracy", "micro_f1", "macro_f1", "exact_match", "auc"],
    suggested_models: &[DISTILBERT, MINILM, CHINESE_BERT, MODERN_BERT, XLM_ROBERTA],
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
