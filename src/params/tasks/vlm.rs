//! Fine-tuning a vision-language model to answer prompts about images.

use serde_json::json;

use super::{Backbone, CHECKPOINT_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{CHATS, IMAGE, Kind, PROMPTS, layout, optional, since_v2, slot};
use crate::params::{ReaderVersion, Tuner};

const IMAGES: &str = "images image file_name img filename image_path 图片";

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Text,
    rows: RowKind::ImageChats,
    objective: Objective::NextToken,
    backbones: &[Backbone::VisionLanguage],
    layouts: &[
        layout(
            40,
            &[
                IMAGE,
                optional(slot("prompt_text_column", "prompt", Kind::Text, PROMPTS)),
                slot(
                    "text_column",
                    "reply",
                    Kind::Text,
                    "answer response output caption text 回答 答案",
                ),
            ],
        ),
        // The messages may name the images themselves.
        since_v2(layout(
            41,
            &[
                optional(slot("image_column", "image", Kind::Image, IMAGES)),
                slot("text_column", "reply", Kind::Turns, CHATS),
            ],
        )),
    ],
    truncates: true,
    inputs: &["image", "prompt"],
    metrics: &["accuracy"],
    suggested_models: &[
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        "HuggingFaceTB/SmolVLM-500M-Instruct",
        "Qwen/Qwen3.5-0.8B",
        "Qwen/Qwen3-VL-2B-Instruct",
        "Qwen/Qwen3-VL-4B-Instruct",
        "Qwen/Qwen3-VL-8B-Instruct",
        "Qwen/Qwen3.5-9B",
    ],
    sample: None,
    exports: CHECKPOINT_EXPORTS,
    defaults: |job| {
        vec![
            (true, json!({"train_batch_size": 4, "learning_rate": 5e-4, "num_samples": 1})),
            // This leaves room for an image's tiles, which version 1 did not cut.
            (job.data.reader_version != ReaderVersion::V1, json!({"max_length": 4096})),
            (job.tuning.tuner == Tuner::Full, json!({"learning_rate": 2e-5})),
        ]
    },
};
