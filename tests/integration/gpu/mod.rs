//! Tests the GPU path on the simulated GPU of `tests/simulated-gpu/`. Nothing here measures a real
//! GPU's speed.

mod cards;
mod experts;
mod failures;
mod jobs;
mod launches;
mod nccl;

use serde_json::{Value, json};

use crate::support::*;

/// Half precision keeps a loss within this fraction of the float32 one.
const TOLERANCE: f64 = 0.02;

/// Returns overrides that put the sandbox's job on the GPU, with a model that flash attention
/// supports.
fn gpu_job(sandbox: &Sandbox, changes: Value) -> Value {
    let model = sandbox.grouped_query_model(2, 64, 1);
    merged(
        json!({"model": model, "device": "auto", "valid_path": "data.jsonl", "learning_rate": 1e-3}),
        &changes,
    )
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, what: &str) {
    assert!((actual / expected - 1.0).abs() < TOLERANCE, "{what}: {actual} against {expected}");
}

#[track_caller]
fn assert_ran_cleanly(run: &Run, precision: &str) {
    let summary = run.summary();
    assert!(summary["device"].as_str().unwrap().starts_with("cuda:"), "{summary}");
    assert_eq!(summary["precision"], precision);
    assert!(!run.warnings().contains("kernel"), "{}", run.warnings());
}
