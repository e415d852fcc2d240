//! Writing one text for another, as in summarization and translation.

use serde_json::json;

use super::{Backbone, CHECKPOINT_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{Kind, layout, slot};
use crate::params::defaults;

const SOURCES: &str = "source src dialogue article document mr text input 原文";
const TARGETS: &str = "target tgt summary highlights ref reference translation output 摘要 译文";
/// transformers never quantizes `wo`, so an adapter must be trained without that too.
const T5_FLOATS: &str = "lm_head,wo";

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::LabelledTexts,
    objective: Objective::Seq2seq,
    backbones: &[Backbone::EncoderDecoder],
    layouts: &[layout(
        110,
        &[
            slot("text_column", "source", Kind::Text, SOURCES),
            slot("target_column", "target", Kind::Text, TARGETS),
        ],
    )],
    truncates: true,
    inputs: &["source"],
    metrics: &["rouge_l", "rouge_1", "rouge_2"],
    suggested_models: &["google/flan-t5-small", "google/flan-t5-base", "google-t5/t5-small"],
    sample: None,
    exports: CHECKPOINT_EXPORTS,
    defaults: |job| {
        defaults::for_small_text_models(
            job,
            json!({"train_batch_size": 8, "max_length": 512, "quant_skip_modules": T5_FLOATS}),
            3e-4,
        )
    },
};
