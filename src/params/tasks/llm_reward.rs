//! A reward model, which learns to score the chosen reply of a pair above the rejected one.

use serde_json::json;

use super::{CHECKPOINT_EXPORTS, Objective, TaskSpec, llm_dpo};
use crate::params::defaults;

pub const SPEC: TaskSpec = TaskSpec {
    objective: Objective::Reward,
    inputs: &["prompt", "reply"],
    // Most multimodal checkpoints cannot take the head that gives a score.
    suggested_models: &[
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "Qwen/Qwen3-0.6B",
        "google/gemma-3-1b-it",
        "HuggingFaceTB/SmolLM3-3B",
        "zai-org/GLM-4-9B-0414",
        "openai/gpt-oss-20b",
        "Qwen/Qwen3-30B-A3B",
    ],
    exports: CHECKPOINT_EXPORTS,
    defaults: |job| defaults::for_preferences(job, json!({})),
    ..llm_dpo::SPEC
};
