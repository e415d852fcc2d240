//! Defaults that depend on the job, where the declared ones, which suit chat tuning, would train badly.

use serde_json::{Value, json};

use super::{OptimizerKind, Params, Recipe, Task, Tuner, Values};
use crate::params::model_names::{is_built_in, is_named_vit};

/// transformers never quantizes `wo`, so an adapter must be trained without that too.
const T5_FLOATS: &str = "lm_head,wo";

/// `job` need only hold what was given.
pub fn defaults_for(job: &Params) -> Values {
    let rules = match job.job.task {
        Task::Tabular => for_tables(job),
        task if task.is_vision() => for_images(job),
        _ => for_text(job),
    };
    let objects = rules
        .into_iter()
        .chain(for_slb(job))
        .filter(|(applies, _)| *applies)
        .filter_map(|(_, values)| values.as_object().cloned());
    objects.flatten().collect()
}

/// Each with whether it applies. A later one wins.
type Rules = Vec<(bool, Value)>;

fn for_text(job: &Params) -> Rules {
    let (task, is_full) = (job.job.task, job.tuning.tuner == Tuner::Full);
    let is_small_model = !task.is_causal() && !task.is_chat();
    vec![
        (task == Task::Vlm, json!({"train_batch_size": 4, "learning_rate": 5e-4, "num_samples": 1})),
        (task == Task::Vlm && is_full, json!({"learning_rate": 2e-5})),
        (task.is_preference(), json!({"epochs": 1})),
        (task.is_preference() && is_full, json!({"learning_rate": 5e-6})),
        (matches!(task, Task::LlmDpo | Task::LlmOrpo) && !is_full, json!({"learning_rate": 1e-4})),
        (is_small_model, json!({"lr_scheduler": "linear", "warmup_ratio": 0.1, "learning_rate": 1e-3})),
        (is_small_model, json!({"train_batch_size": 16, "max_length": 256, "num_samples": 8})),
        (task == Task::TextClassification, json!({"epochs": 5, "train_batch_size": 32, "learning_rate": 2e-3})),
        (task == Task::ExtractiveQa, json!({"epochs": 2, "max_length": 384, "learning_rate": 3e-4})),
        (task == Task::Seq2seq, json!({"train_batch_size": 8, "max_length": 512, "quant_skip_modules": T5_FLOATS})),
        (task == Task::SentenceEmbedding, json!({"epochs": 2, "train_batch_size": 32, "learning_rate": 5e-4})),
        (is_small_model && is_full, json!({"learning_rate": if task == Task::Seq2seq { 3e-4 } else { 5e-5 }})),
    ]
}

fn for_images(job: &Params) -> Rules {
    let is_slb = job.quantization.is_slb();
    let is_frozen = job.quantization.quant_bits > 0 && !is_slb;
    let detects = job.job.task == Task::ObjectDetection;
    let (is_small, has_weights) = (is_built_in(&job.job.model), job.tuning.init_from.is_some());
    vec![
        (true, json!({"tuner": "full", "quant_skip_modules": "classifier", "num_samples": 12})),
        (true, json!({"lr_scheduler": "linear", "warmup_ratio": 0.1, "weight_decay": 0.05, "train_batch_size": 32})),
        (!is_named_vit(&job.job.model), json!({"learning_rate": 1e-3})),
        (is_frozen, json!({"tuner": "lora", "learning_rate": 1e-3})),
        (is_small, json!({"epochs": 10, "train_batch_size": 100, "learning_rate": 0.01})),
        (is_small && has_weights, json!({"learning_rate": 0.005})),
        (job.job.task != Task::ImageClassification, json!({"augment": "flip", "epochs": 10, "train_batch_size": 16})),
        (detects, json!({"train_batch_size": 4, "weight_decay": 1e-4, "num_samples": 6})),
        (detects, json!({"learning_rate": if is_frozen { 1e-3 } else { 5e-5 }})),
        (job.training.optimizer == OptimizerKind::Sgd, json!({"learning_rate": 0.01, "weight_decay": 1e-4})),
        (job.training.optimizer == OptimizerKind::Sgd && is_small, json!({"learning_rate": 0.1})),
    ]
}

fn for_tables(job: &Params) -> Rules {
    let grows_trees = job.job.grows_trees();
    vec![
        (true, json!({"tuner": "full", "num_samples": 8})),
        (grows_trees, json!({"epochs": 500, "learning_rate": 0.05, "eval_step": 10, "save_step": 100})),
        (grows_trees, json!({"device": "cpu"})),
        (grows_trees && job.asks_for_validation(), json!({"early_stopping_patience": 10})),
        (!grows_trees && job.asks_for_validation(), json!({"early_stopping_patience": 5})),
        (!grows_trees, json!({"epochs": 20, "train_batch_size": 64, "learning_rate": 2e-3, "weight_decay": 0.05})),
        (!grows_trees, json!({"lr_scheduler": "linear", "warmup_ratio": 0.1, "quant_skip_modules": "input"})),
    ]
}

fn for_slb(job: &Params) -> Rules {
    let is_slb = job.quantization.is_slb();
    vec![
        (is_slb && job.slb.slb_recipe == Recipe::Classic, json!({"t_factor": 1.2, "act_quant_delay": 900})),
        (is_slb && job.slb.slb_recipe == Recipe::Tuned, json!({"t_start_time": 0.1, "t_end_time": 0.9})),
    ]
}
