//! One class for each image.

use serde_json::json;

use super::{Backbone, IMAGE_MODEL_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::io::samples::SHAPES_SAMPLE;
use crate::params::columns::{IMAGE, LABEL, layout};
use crate::params::defaults;

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Image,
    rows: RowKind::Images,
    objective: Objective::Classification,
    backbones: &[Backbone::ImageClassifier],
    layouts: &[layout(60, &[IMAGE, LABEL])],
    truncates: false,
    inputs: &[],
    metrics: &["accuracy"],
    suggested_models: &[
        "resnet20",
        "timm/resnet18.a1_in1k",
        "microsoft/resnet-50",
        "google/vit-base-patch16-224",
        "lenet5",
        "vgg-small",
    ],
    sample: Some(SHAPES_SAMPLE),
    exports: IMAGE_MODEL_EXPORTS,
    defaults: |job| defaults::for_images(job, json!({})),
};
