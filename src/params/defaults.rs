//! Computes the defaults that depend on the job. The declared defaults suit chat tuning, and would
//! train other tasks badly.

use serde_json::{Value, json};

use super::model_names::{is_built_in, is_named_vit};
use super::{OptimizerKind, Params, Recipe, Tuner, Values};

/// Returns the defaults that differ from the declared ones. `job` need only hold what was given.
pub fn defaults_for(job: &Params) -> Values {
    let rules = (job.job.task.spec().defaults)(job);
    let objects = rules
        .into_iter()
        .chain(for_slb(job))
        // A reply that is cut short is scored as wrong.
        .chain([(job.evaluation.eval_metrics.is_some(), json!({"max_new_tokens": 256}))])
        .chain(super::qat::defaults(job))
        .filter(|(applies, _)| *applies)
        .filter_map(|(_, values)| values.as_object().cloned());
    objects.flatten().collect()
}

/// Each entry holds some defaults, and whether they apply. A later entry wins over an earlier one.
pub(super) type Rules = Vec<(bool, Value)>;

/// Returns defaults for encoders and T5, which are small and take short texts. `own` holds the
/// task's own defaults.
pub(super) fn for_small_text_models(job: &Params, own: Value, full_tuning_rate: f64) -> Rules {
    vec![
        (true, json!({"lr_scheduler": "linear", "warmup_ratio": 0.1, "learning_rate": 1e-3})),
        (true, json!({"train_batch_size": 16, "max_length": 256, "num_samples": 8})),
        (true, own),
        (job.tuning.tuner == Tuner::Full, json!({"learning_rate": full_tuning_rate})),
    ]
}

/// Returns defaults for training on preference pairs. `own` holds the task's own defaults.
pub(super) fn for_preferences(job: &Params, own: Value) -> Rules {
    vec![
        (true, json!({"epochs": 1})),
        (true, own),
        (job.tuning.tuner == Tuner::Full, json!({"learning_rate": 5e-6})),
    ]
}

/// Returns whether an image job freezes its weights in fewer bits, and so trains an adapter.
pub(super) fn has_frozen_base(job: &Params) -> bool {
    job.quantization.quant_bits > 0 && !job.quantization.is_slb()
}

/// Returns defaults for image models. `own` holds the task's own defaults.
pub(super) fn for_images(job: &Params, own: Value) -> Rules {
    let is_small = is_built_in(&job.job.model);
    let is_sgd = job.training.optimizer == OptimizerKind::Sgd;
    vec![
        (true, json!({"tuner": "full", "quant_skip_modules": "classifier", "num_samples": 12})),
        (
            true,
            json!({
                "lr_scheduler": "linear",
                "warmup_ratio": 0.1,
                "weight_decay": 0.05,
                "train_batch_size": 32,
            }),
        ),
        (!is_named_vit(&job.job.model), json!({"learning_rate": 1e-3})),
        (has_frozen_base(job), json!({"tuner": "lora", "learning_rate": 1e-3})),
        (is_small, json!({"epochs": 10, "train_batch_size": 100, "learning_rate": 0.01})),
        (is_small && job.tuning.init_from.is_some(), json!({"learning_rate": 0.005})),
        (true, own),
        (is_sgd, json!({"learning_rate": 0.01, "weight_decay": 1e-4})),
        (is_sgd && is_small, json!({"learning_rate": 0.1})),
    ]
}

fn for_slb(job: &Params) -> Rules {
    let is_classic = job.trains_whole_model_with_slb() && job.slb.slb_recipe == Recipe::Classic;
    vec![
        (is_classic, json!({"t_factor": 1.2, "act_quant_delay": 900})),
        (job.quantization.is_slb() && !is_classic, json!({"t_start_time": 0.1, "t_end_time": 0.9})),
    ]
}
