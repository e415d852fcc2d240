//! One number for each image.

use serde_json::json;

use super::{Backbone, IMAGE_MODEL_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{IMAGE, Kind, layout, slot};
use crate::params::defaults;

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Image,
    rows: RowKind::Images,
    objective: Objective::Regression,
    backbones: &[Backbone::ImageClassifier],
    layouts: &[layout(
        50,
        &[
            IMAGE,
            slot("target_column", "target", Kind::Number, "target score rating value age y 分数"),
        ],
    )],
    truncates: false,
    inputs: &[],
    metrics: &["rmse", "mae", "r2"],
    suggested_models: &[
        "timm/resnet18.a1_in1k",
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
        "resnet20",
    ],
    sample: None,
    exports: IMAGE_MODEL_EXPORTS,
    defaults: |job| {
        defaults::for_images(job, json!({"augment": "flip", "epochs": 10, "train_batch_size": 16}))
    },
};
