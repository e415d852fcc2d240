//! Extractive question answering, which finds the span of a context that answers a question.

use serde_json::json;

use super::models::{CHINESE_BERT, MODERN_BERT, XLM_ROBERTA};
use super::{Backbone, CHECKPOINT_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{Kind, layout, slot};
use crate::params::defaults;

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::LabelledTexts,
    objective: Objective::AnswerSpans,
    backbones: &[Backbone::Encoder],
    layouts: &[layout(
        10,
        &[
            slot("text_column", "context", Kind::Text, "context passage paragraph text 上下文"),
            slot("question_column", "question", Kind::Text, "question query 问题"),
            slot("answer_column", "answers", Kind::Answers, "answers answer 答案"),
        ],
    )],
    truncates: false,
    inputs: &["context", "question"],
    metrics: &["f1", "exact_match"],
    suggested_models: &[
        "distilbert/distilbert-base-cased-distilled-squad",
        CHINESE_BERT,
        MODERN_BERT,
        XLM_ROBERTA,
    ],
    sample: None,
    exports: CHECKPOINT_EXPORTS,
    defaults: |job| {
        defaults::for_small_text_models(
            job,
            json!({"epochs": 2, "max_length": 384, "learning_rate": 3e-4}),
            5e-5,
        )
    },
};
