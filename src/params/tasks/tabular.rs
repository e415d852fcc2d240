//! Predicting some of a table's columns from the others, with boosted trees or a small network.

use serde_json::json;

use super::{Modality, Objective, RowKind, TaskSpec};
use crate::params::columns::{Kind, layout, optional, slot};
use crate::params::{ExportFormat, MLP, TREES};

const TARGETS: &str = "target label class y outcome income quality species survived price \
    median_house_value 标签 目标";

pub const SPEC: TaskSpec = TaskSpec {
    modality: Modality::Table,
    rows: RowKind::TableRows,
    objective: Objective::TableTargets,
    backbones: &[],
    // `data::table_columns` detects these columns, and makes every other column a feature.
    layouts: &[layout(
        140,
        &[
            optional(slot(
                "id_column",
                "id",
                Kind::Text,
                "id row_id index idx passengerid 编号 序号",
            )),
            slot("target_column", "target", Kind::Targets, TARGETS),
            optional(slot("target_columns", "targets", Kind::Targets, "")),
        ],
    )],
    truncates: false,
    inputs: &["text"],
    metrics: &["accuracy", "macro_f1", "auc", "rmse", "mae", "r2"],
    suggested_models: &[TREES, MLP],
    sample: None,
    exports: &[ExportFormat::Packed],
    defaults: |job| {
        let grows_trees = job.job.grows_trees();
        vec![
            (true, json!({"tuner": "full", "num_samples": 8})),
            (
                grows_trees,
                json!({"epochs": 500, "learning_rate": 0.05, "eval_step": 10, "save_step": 100}),
            ),
            (grows_trees, json!({"device": "cpu"})),
            (grows_trees && job.asks_for_validation(), json!({"early_stopping_patience": 10})),
            (!grows_trees && job.asks_for_validation(), json!({"early_stopping_patience": 5})),
            (
                !grows_trees,
                json!({
                    "epochs": 20,
                    "train_batch_size": 64,
                    "learning_rate": 2e-3,
                    "weight_decay": 0.05,
                }),
            ),
            (
                !grows_trees,
                json!({
                    "lr_scheduler": "linear",
                    "warmup_ratio": 0.1,
                    "quant_skip_modules": "input",
                }),
            ),
        ]
    },
};
