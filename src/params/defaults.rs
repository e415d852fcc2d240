//! Defaults that depend on the job, where the declared ones, which suit language models, would train badly.

use serde_json::{Value, json};

use super::{OptimizerKind, Params, Recipe, Values};
use crate::vision::{is_built_in, is_named_vit};

/// `job` need only hold what was given.
pub fn defaults_for(job: &Params) -> Values {
    if !job.job.task.reads_images() {
        return Values::new();
    }
    let is_slb = job.quantization.is_slb();
    let is_frozen = job.quantization.quant_bits > 0 && !is_slb;
    let (is_small, has_weights) = (is_built_in(&job.job.model), job.tuning.init_from.is_some());
    let rules = [
        (true, json!({"tuner": "full", "quant_skip_modules": "classifier", "num_samples": 12})),
        (true, json!({"lr_scheduler": "linear", "warmup_ratio": 0.1, "weight_decay": 0.05, "train_batch_size": 32})),
        (!is_named_vit(&job.job.model), json!({"learning_rate": 1e-3})),
        (is_frozen, json!({"tuner": "lora", "learning_rate": 1e-3})),
        (is_small, json!({"epochs": 10, "train_batch_size": 100, "learning_rate": 0.01})),
        (is_small && has_weights, json!({"learning_rate": 0.005})),
        (job.training.optimizer == OptimizerKind::Sgd, json!({"learning_rate": 0.01, "weight_decay": 1e-4})),
        (job.training.optimizer == OptimizerKind::Sgd && is_small, json!({"learning_rate": 0.1})),
        (is_slb && job.slb.slb_recipe == Recipe::Classic, json!({"t_factor": 1.2, "act_quant_delay": 900})),
        (is_slb && job.slb.slb_recipe == Recipe::Tuned, json!({"t_start_time": 0.1, "t_end_time": 0.9})),
    ];
    let mut defaults = Values::new();
    for (applies, values) in rules {
        if let (true, Value::Object(values)) = (applies, values) {
            defaults.extend(values);
        }
    }
    defaults
}
