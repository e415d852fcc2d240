//! Odds ratio preference optimization (Hong et al., 2024), which needs no reference model.

use super::{Objective, TaskSpec, llm_dpo};

pub const SPEC: TaskSpec = TaskSpec { objective: Objective::Orpo, ..llm_dpo::SPEC };
