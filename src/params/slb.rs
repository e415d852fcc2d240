//! SLB's parameters, and the checks between them.

use serde_json::{Value, json};

use super::{Params, QuantMethod, Task, entries};
use crate::msg;
use crate::util::error::Diagnostics;
use crate::util::i18n::excerpt;

choice!(Recipe { Tuned = "tuned", Classic = "classic" });

/// Builds the `x-when` of a parameter that SLB reads for images and tables, and not for language
/// models. `switch` names a parameter that must be true as well.
fn when_whole_model(switch: Option<&str>) -> Value {
    let mut condition = Task::when(|task| !task.reads_tokens());
    condition["quant_bits"] = json!([1, 2, 4]);
    condition["quant_method"] = json!(["slb"]);
    if let Some(switch) = switch {
        condition[switch] = json!([true]);
    }
    condition
}

group! {
    Slb {
        #[schemars(extend("x-when" = when_whole_model(None)))]
        slb_recipe: Recipe = Recipe::Tuned,
        #[schemars(
            extend(
                "exclusiveMinimum" = 0,
                "x-when" = {"quant_bits": [1, 2, 4], "quant_method": ["slb"]}
            )
        )]
        t_start_val: f64 = 1.0,
        #[schemars(
            extend(
                "exclusiveMinimum" = 0,
                "x-when" = {"quant_bits": [1, 2, 4], "quant_method": ["slb"]}
            )
        )]
        t_factor: Option<f64> = None,
        #[schemars(
            range(min = 0, max = 1),
            extend("x-when" = {"quant_bits": [1, 2, 4], "quant_method": ["slb"]})
        )]
        t_start_time: f64 = 0.2,
        #[schemars(
            range(min = 0, max = 1),
            extend("x-when" = {"quant_bits": [1, 2, 4], "quant_method": ["slb"]})
        )]
        t_end_time: f64 = 0.6,
        #[schemars(range(max = 100_000), extend("x-when" = when_whole_model(None)))]
        has_trained_epoch: u32 = 0,
        #[schemars(extend("x-when" = when_whole_model(None)))]
        enable_bn_calibration: bool = false,
        #[schemars(extend("x-when" = when_whole_model(None)))]
        enable_act_quant: bool = false,
        #[schemars(extend("x-when" = when_whole_model(Some("enable_act_quant"))))]
        act_quant_delay: Option<u32> = None,
        #[schemars(
            extend("enum" = [8], "x-scripts-only" = true, "x-when" = when_whole_model(None))
        )]
        act_quant_bits: u8 = 8,
        #[schemars(length(max = 40), extend("x-list" = true, "x-scripts-only" = true))]
        quant_dtype: Option<String> = None,
    }
}

/// Turns `quant_dtype` into the parameters that it stands for, so that a job holds its bit width
/// once.
pub(super) fn apply_quant_dtype(params: &mut Params, diagnostics: &mut Diagnostics) {
    let Some(typed) = params.slb.quant_dtype.take() else { return };
    let lower = typed.to_lowercase();
    let bits = match entries(&lower).collect::<Vec<_>>()[..] {
        ["int8", "int1"] | ["int1"] => 1,
        ["int8", "int2"] | ["int2"] => 2,
        ["int8", "int4"] | ["int4"] => 4,
        _ => {
            return diagnostics
                .error("quant_dtype", msg!("slb-bad-dtype", value = excerpt(&typed)));
        }
    };
    let settings = &mut params.quantization;
    if ![0, bits].contains(&settings.quant_bits)
        || settings.quant_method.is_some_and(|method| method != QuantMethod::Slb)
    {
        return diagnostics
            .error("quant_dtype", msg!("slb-dtype-contradicts", bits = u32::from(bits)));
    }
    (settings.quant_bits, settings.quant_method) = (bits, Some(QuantMethod::Slb));
}

pub(super) fn check(params: &Params, diagnostics: &mut Diagnostics) {
    if !params.quantization.is_slb() {
        return;
    }
    let Slb { t_start_time, t_end_time, has_trained_epoch, .. } = params.slb;
    if params.job.task.reads_tokens() && !params.trains_shipped_weights() {
        diagnostics.error("quant_method", msg!("slb-needs-other-task"));
    }
    if t_end_time < t_start_time {
        let start = t_start_time.to_string();
        let end = t_end_time.to_string();
        diagnostics.error("t_end_time", msg!("slb-ends-before-start", start = start, end = end));
    }
    if params.trains_whole_model_with_slb()
        && f64::from(has_trained_epoch) >= params.training.epochs
    {
        diagnostics.error(
            "has_trained_epoch",
            msg!("slb-no-epoch-left", epochs = params.training.epochs.to_string()),
        );
    }
}
