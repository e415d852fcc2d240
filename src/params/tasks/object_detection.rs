//! A box and a class for each object in an image.

use serde_json::json;

use super::{Backbone, CHECKPOINT_EXPORTS, Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{IMAGE, Kind, layout, slot};
use crate::params::defaults;

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Image,
    rows: RowKind::Images,
    objective: Objective::Detection,
    backbones: &[Backbone::Detector],
    layouts: &[layout(
        30,
        &[IMAGE, slot("objects_column", "objects", Kind::Objects, "objects annotations")],
    )],
    truncates: false,
    inputs: &[],
    metrics: &["map", "map_50", "map_75", "mar"],
    suggested_models: &["facebook/detr-resnet-50", "facebook/detr-resnet-101"],
    sample: None,
    exports: CHECKPOINT_EXPORTS,
    defaults: |job| {
        let own = json!({
            "augment": "flip",
            "epochs": 10,
            "train_batch_size": 4,
            "weight_decay": 1e-4,
            "num_samples": 6,
            "learning_rate": if defaults::has_frozen_base(job) { 1e-3 } else { 5e-5 },
        });
        defaults::for_images(job, own)
    },
};
