//! The parameters of calibration, and of the training of scales that follows it in a `qat` job.

use serde_json::json;

use super::defaults::Rules;
use super::{Ema, Params, QuantMethod, Task, Training};
use crate::msg;
use crate::util::error::Diagnostics;
use crate::util::i18n::list;

group! {
    Qat {
        #[schemars(extend("x-when" = {"quant_bits": [2, 3, 4, 8], "quant_method": ["qat"]}))]
        tune_first: bool = true,
        #[schemars(
            range(min = 1),
            extend("x-when" = {"quant_bits": [2, 3, 4, 8], "quant_method": ["qat", "gptq"]})
        )]
        calibration_tokens: u32 = 32_768,
        #[schemars(
            range(min = 1),
            extend("x-when" = {"quant_bits": [2, 3, 4, 8], "quant_method": ["qat"]})
        )]
        qat_tokens: u32 = 262_144,
        #[schemars(
            range(min = 1, max = 1000),
            extend("x-when" = {"quant_bits": [2, 3, 4, 8], "quant_method": ["qat"]})
        )]
        qat_epochs: u32 = 1,
        #[schemars(
            extend(
                "exclusiveMinimum" = 0,
                "x-when" = {"quant_bits": [2, 3, 4, 8], "quant_method": ["qat"]}
            )
        )]
        qat_learning_rate: f64 = 1e-3,
        #[schemars(
            range(min = 0, max = 1),
            extend("x-when" = {"quant_bits": [2, 3, 4, 8], "quant_method": ["qat"]})
        )]
        distill_weight: f64 = 0.5,
    }
}

/// Returns the defaults that depend on the method and the width. A coarser grid leaves its scales
/// further from their best values, so they take larger steps.
pub(super) fn defaults(job: &Params) -> Rules {
    let settings = &job.quantization;
    let is_qat_at = |bits| settings.is_qat() && settings.quant_bits == bits;
    vec![
        (is_qat_at(8), json!({"qat_learning_rate": 1e-4})),
        (is_qat_at(3), json!({"qat_learning_rate": 3e-3})),
        (is_qat_at(2), json!({"qat_learning_rate": 1e-2})),
        (
            settings.quant_method == Some(QuantMethod::Gptq),
            json!({"quant_format": "compressed-tensors"}),
        ),
    ]
}

pub(super) fn check(params: &Params, diagnostics: &mut Diagnostics) {
    let settings = &params.quantization;
    if settings.calibrated_format().is_some() && !params.job.task.is_text_causal() {
        let tasks = list(Task::ALL.iter().filter(|task| task.is_text_causal()));
        let method = settings.quant_method.map(|method| method.to_string()).unwrap_or_default();
        diagnostics.error("quant_method", msg!("quant-needs-task", method = method, tasks = tasks));
    }
}

/// These parameters apply while the adapter is tuned, and not while the scales are.
const TUNING_ONLY: [&str; 10] = [
    "epochs",
    "learning_rate",
    "lr_scheduler",
    "warmup_ratio",
    "optimizer",
    "momentum",
    "weight_decay",
    "max_grad_norm",
    "early_stopping_patience",
    "ema",
];

impl Params {
    /// Whether this is a `qat` job that skips its tuning stage.
    pub fn only_compresses(&self) -> bool {
        self.quantization.is_qat() && !self.qat.tune_first
    }

    /// Returns the names of the parameters that the job sets for a tuning stage that it skips.
    pub fn unused_tuning_choices(&self) -> Vec<&'static str> {
        let chosen = self.chosen();
        let is_unused = |name: &&str| self.only_compresses() && chosen.contains_key(*name);
        TUNING_ONLY.into_iter().filter(is_unused).collect()
    }

    /// Returns the steps in which the job trains its adapter or its whole model.
    pub fn tuning_steps(&self, train_rows: usize) -> u64 {
        if self.only_compresses() { 0 } else { self.total_steps(train_rows) }
    }

    /// Returns the job's parameters as they apply while `qat` trains the scales. The batch stays
    /// the same, and the optimizer's settings, which were chosen for the adapter, do not.
    pub fn for_scale_training(&self, rows: usize) -> Params {
        let own = &self.training;
        let mut params = Params { ema: Ema::default(), ..self.clone() };
        params.data.drop_last = false;
        params.training = Training {
            epochs: self.qat.qat_epochs,
            learning_rate: self.qat.qat_learning_rate,
            train_batch_size: own.train_batch_size,
            gradient_accumulate_step: own.gradient_accumulate_step,
            gradient_checkpointing: own.gradient_checkpointing,
            ..Training::default()
        };
        let steps = params.total_steps(rows);
        params.training.max_steps = own.max_steps.filter(|&limit| u64::from(limit) < steps);
        params
    }
}
