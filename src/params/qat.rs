//! The parameters of calibration, and of the end-to-end training that follows it when `qat` or `slb`
//! trains a language model.

use serde_json::{Value, json};

use super::defaults::Rules;
use super::{Ema, GgufType, Params, QuantFormat, QuantMethod, Recipe, Task, Training};
use crate::msg;
use crate::util::error::Diagnostics;

/// These methods train a language model on the grid of the file that is shipped.
pub(super) const SHIPPING: &[QuantMethod] = &[QuantMethod::Qat, QuantMethod::Slb];
/// These methods calibrate a language model.
pub(super) const CALIBRATING: &[QuantMethod] =
    &[QuantMethod::Qat, QuantMethod::Slb, QuantMethod::Gptq];

/// Builds the `x-when` of a parameter that these methods read when they train a language model, and
/// only for `format` if there is one.
pub(super) fn when(methods: &[QuantMethod], format: Option<QuantFormat>) -> Value {
    let mut condition = Task::when(Task::is_text_causal);
    condition["quant_bits"] = json!([1, 2, 3, 4, 8]);
    condition["quant_method"] = json!(methods);
    if let Some(format) = format {
        condition["quant_format"] = json!([format]);
    }
    condition
}

group! {
    Qat {
        #[schemars(extend("x-when" = when(SHIPPING, None)))]
        tune_first: bool = true,
        #[schemars(range(min = 1), extend("x-when" = when(CALIBRATING, None)))]
        calibration_tokens: u32 = 32_768,
        #[schemars(range(min = 1), extend("x-when" = when(SHIPPING, None)))]
        qat_tokens: u32 = 262_144,
        #[schemars(extend("x-when" = when(SHIPPING, None)))]
        generate_rows: bool = true,
        #[schemars(range(min = 1, max = 1000), extend("x-when" = when(SHIPPING, None)))]
        qat_epochs: u32 = 1,
        #[schemars(extend("exclusiveMinimum" = 0, "x-when" = when(SHIPPING, None)))]
        qat_learning_rate: f64 = 0.01,
    }
}

pub(super) fn defaults(job: &Params) -> Rules {
    let is_gptq = job.quantization.quant_method == Some(QuantMethod::Gptq);
    let searches_codes = job.quantization.is_slb() && job.trains_shipped_weights();
    vec![
        (is_gptq, json!({"quant_format": "compressed-tensors"})),
        // At this temperature a weight stays close to its calibrated level until its position nears
        // the next one. At a lower one, the optimizer's noise would move every weight off its level.
        (searches_codes, json!({"t_start_val": 6.0, "t_start_time": 0.3})),
    ]
}

pub(super) fn check(params: &Params, diagnostics: &mut Diagnostics) {
    let settings = &params.quantization;
    if let Some(bits) = params.gguf_type().map(GgufType::quant_bits)
        && bits != Some(settings.quant_bits)
    {
        let bits = u32::from(bits.unwrap_or_default());
        diagnostics.error("quant_gguf_type", msg!("gguf-type-width", bits = bits));
    }
    if params.calibrated_format().is_some() && !params.job.task.is_text_causal() {
        let tasks = Task::ALL.iter().filter(|task| task.is_text_causal());
        let tasks = Vec::from_iter(
            tasks.map(|task| msg!("choice", name = "task", value = task.to_string())),
        );
        let method = settings.quant_method.map(|method| method.to_string()).unwrap_or_default();
        diagnostics.error("quant_method", msg!("quant-needs-task", method = method, tasks = tasks));
    }
}

/// These parameters apply while the adapter is tuned, and not while the scales are.
const TUNING_ONLY: [&str; 11] = [
    "epochs",
    "learning_rate",
    "lr_scheduler",
    "warmup_ratio",
    "warmup_steps",
    "optimizer",
    "momentum",
    "weight_decay",
    "max_grad_norm",
    "early_stopping_patience",
    "ema",
];

fn rows_holding(tokens: u32, mean_tokens: f64) -> usize {
    (f64::from(tokens) / mean_tokens).ceil() as usize
}

impl Params {
    /// Whether the job trains a language model on the grid of the file that is shipped.
    pub fn trains_shipped_weights(&self) -> bool {
        match self.quantization.quant_method {
            Some(QuantMethod::Qat) => true,
            Some(QuantMethod::Slb) => self.job.task.is_text_causal(),
            Some(
                QuantMethod::Bnb
                | QuantMethod::Hqq
                | QuantMethod::Gptq
                | QuantMethod::Eetq
                | QuantMethod::Quanto
                | QuantMethod::Fp8
                | QuantMethod::Stored,
            )
            | None => false,
        }
    }

    /// Whether the job trains a whole image or tabular model with SLB, which leaves a packed file.
    pub fn trains_whole_model_with_slb(&self) -> bool {
        self.quantization.is_slb() && !self.trains_shipped_weights()
    }

    /// Returns the file format on whose grids the job calibrates its weights, if it does so.
    pub fn calibrated_format(&self) -> Option<QuantFormat> {
        let settings = &self.quantization;
        let calibrates =
            self.trains_shipped_weights() || settings.quant_method == Some(QuantMethod::Gptq);
        calibrates.then_some(settings.quant_format)
    }

    /// Returns the GGUF type that the job trains, if it trains one.
    pub fn gguf_type(&self) -> Option<GgufType> {
        let settings = &self.quantization;
        let gguf_type = settings.quant_gguf_type.or(GgufType::usual_at(settings.quant_bits));
        gguf_type.filter(|_| self.calibrated_format() == Some(QuantFormat::Gguf))
    }

    /// Whether the job compresses a model without tuning it first.
    pub fn only_compresses(&self) -> bool {
        self.trains_shipped_weights() && !self.qat.tune_first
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

    /// Returns the number of rows that calibration uses, given the training rows' mean length.
    pub fn calibration_rows(&self, train_rows: usize, mean_tokens: f64) -> usize {
        train_rows.min(rows_holding(self.qat.calibration_tokens, mean_tokens))
    }

    /// Returns the number of rows that the scales train on, given the training rows' mean length. They
    /// are those that calibration leaves, and no fewer than it uses, up to `qat_tokens`.
    pub fn scale_training_rows(&self, train_rows: usize, mean_tokens: f64) -> usize {
        let calibrated = self.calibration_rows(train_rows, mean_tokens);
        rows_holding(self.qat.qat_tokens, mean_tokens).min(calibrated.max(train_rows - calibrated))
    }

    /// Returns the job's parameters as they apply while the scales train. The batch stays the
    /// same, and the optimizer's settings, which were chosen for the adapter, do not.
    pub fn for_scale_training(&self, rows: usize) -> Params {
        let own = &self.training;
        let mut params = Params { ema: Ema::default(), ..self.clone() };
        params.data.drop_last = false;
        params.slb.slb_recipe = Recipe::Tuned;
        params.training = Training {
            epochs: self.qat.qat_epochs.into(),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scales_get_the_rows_that_calibration_leaves_and_no_fewer_than_it_uses() {
        let mut params = Params::default();
        (params.qat.calibration_tokens, params.qat.qat_tokens) = (1000, 5000);
        let rows = [4, 12, 25, 100].map(|train_rows| params.scale_training_rows(train_rows, 100.0));
        assert_eq!(rows, [4, 10, 15, 50]);
    }
}
