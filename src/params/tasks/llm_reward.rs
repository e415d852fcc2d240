//! A reward model, which learns to score the chosen reply of a pair above the rejected one.

use serde_json::json;

use super::{CHECKPOINT_EXPORTS, Objective, TaskSpec, llm_dpo};
use crate::params::defaults;

pub const SPEC: TaskSpec = TaskSpec {
    objective: Objective::Reward,
    inputs: &["prompt", "reply"],
    exports: CHECKPOINT_EXPORTS,
    defaults: |job| defaults::for_preferences(job, json!({})),
    ..llm_dpo::SPEC
};
