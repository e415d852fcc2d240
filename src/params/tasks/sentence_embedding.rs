//! Sentence embeddings, trained on pairs or triplets. `trainer` chooses the layout of the rows.

use serde_json::json;

use super::models::{MINILM, MODERN_BERT};
use super::{Backbone, CHECKPOINT_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{Kind, LABEL, Layout, Slot, layout, since_v2, slot};
use crate::params::{Trainer, defaults};

const FIRST: Slot = slot(
    "sentence1_column",
    "sentence1",
    Kind::Text,
    "sentence1 premise anchor text1 text_a question1 query 句子1",
);
const SECOND: Slot = slot(
    "sentence2_column",
    "sentence2",
    Kind::Passage,
    "sentence2 hypothesis positive text2 text_b question2 pos 句子2",
);
const THIRD: Slot =
    slot("sentence3_column", "sentence3", Kind::Negatives, "sentence3 negative neg 句子3");
const SIMILARITY: Slot =
    slot("target_column", "target", Kind::Number, "score similarity target 分数");
const QUERY: Slot = slot("sentence1_column", "query", Kind::Text, "query question 问题");
const ANSWER: Slot =
    slot("sentence2_column", "answer", Kind::Passage, "answer passage document context 答案");
const LISTED: &[Slot] = &[
    slot("sentence1_column", "sentence1", Kind::Text, "query anchor question"),
    slot(
        "sentence2_column",
        "sentence2",
        Kind::Passage,
        "positives positive_passages positive_ctxs positive pos",
    ),
    slot(
        "sentence3_column",
        "sentence3",
        Kind::Negatives,
        "negatives hard_negatives negative_passages hard_negative_ctxs negative_ctxs",
    ),
];

const fn for_trainer(trainer: Trainer, guess_order: u8, slots: &'static [Slot]) -> Layout {
    Layout { trainer: Some(trainer), ..layout(guess_order, slots) }
}

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::LabelledTexts,
    objective: Objective::Embedding,
    backbones: &[Backbone::Encoder, Backbone::Decoder],
    layouts: &[
        for_trainer(Trainer::Triplet, 70, &[FIRST, SECOND, THIRD]),
        since_v2(for_trainer(Trainer::Triplet, 70, LISTED)),
        for_trainer(Trainer::PairScore, 71, &[FIRST, SECOND, SIMILARITY]),
        for_trainer(Trainer::PairClass, 72, &[FIRST, SECOND, LABEL]),
        for_trainer(Trainer::Pair, 73, &[FIRST, SECOND]),
        for_trainer(Trainer::Qa, 90, &[QUERY, ANSWER]),
    ],
    truncates: true,
    inputs: &["sentence1", "sentence2"],
    metrics: &["spearman", "accuracy", "recall_at_1", "recall_at_5", "recall_at_10"],
    suggested_models: &[
        MINILM,
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        MODERN_BERT,
        "Qwen/Qwen3-Embedding-0.6B",
        "Qwen/Qwen3-Embedding-8B",
    ],
    sample: None,
    exports: CHECKPOINT_EXPORTS,
    defaults: |job| {
        defaults::for_small_text_models(
            job,
            json!({"epochs": 2, "train_batch_size": 32, "learning_rate": 5e-4}),
            5e-5,
        )
    },
};
