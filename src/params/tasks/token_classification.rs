//! One tag for each word, as in named entity recognition.

use serde_json::json;

use super::models::{CHINESE_BERT, MODERN_BERT, XLM_ROBERTA};
use super::{Backbone, CHECKPOINT_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{Kind, layout, slot};
use crate::params::defaults;

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::LabelledTexts,
    objective: Objective::TokenTags,
    backbones: &[Backbone::Encoder],
    layouts: &[layout(
        20,
        &[
            slot("tokens_column", "tokens", Kind::Words, "tokens words"),
            slot("tags_column", "tags", Kind::Tags, "tags ner_tags labels ner pos_tags upos tag"),
        ],
    )],
    truncates: true,
    inputs: &["tokens"],
    metrics: &["f1", "precision", "recall"],
    suggested_models: &[
        "google-bert/bert-base-cased",
        CHINESE_BERT,
        "FacebookAI/roberta-base",
        MODERN_BERT,
        XLM_ROBERTA,
    ],
    sample: None,
    exports: CHECKPOINT_EXPORTS,
    defaults: |job| defaults::for_small_text_models(job, json!({}), 5e-5),
};
