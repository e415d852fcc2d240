//! Checks the parameters that a mixture of experts restricts.

use std::collections::BTreeSet;

use crate::model::layer_spec::{ExpertMatrix, LayerSpec, Scoring};
use crate::model::{LinearWeight, TextConfig};
use crate::msg;
use crate::params::{Objective, Params};
use crate::util::error::Diagnostics;

fn stack_path(linear: &LinearWeight) -> Option<String> {
    let own = linear.expert?;
    Some(format!("{}.{}", own.layer(&linear.path), own.stacks.name(own.stack())))
}

/// Returns the paths of the experts' stacks, which `target_modules` may name too.
pub(super) fn stack_paths(experts: &[LinearWeight]) -> BTreeSet<String> {
    experts.iter().filter_map(stack_path).collect()
}

/// `experts` are the linear layers of the model's routed experts.
pub(super) fn check(
    params: &Params,
    config: &TextConfig,
    experts: &[LinearWeight],
    diagnostics: &mut Diagnostics,
) {
    let mixture = config.architecture.input_stack().layers.iter().find_map(LayerSpec::mixture);
    if params.training.router_aux_loss_coef > 0.0 && params.objective() == Objective::NextToken {
        match mixture.map(|mixture| mixture.router.routing.scoring) {
            Some(Scoring::Softmax) => {}
            Some(Scoring::Sigmoid) => {
                diagnostics.error("router_aux_loss_coef", msg!("router-has-no-aux-loss"))
            }
            None => diagnostics.error("router_aux_loss_coef", msg!("model-has-no-router")),
        }
    }

    let tuning = &params.tuning;
    let is_partly_named = |own: &&LinearWeight| {
        let is_stack_named = stack_path(own).is_some_and(|stack| tuning.adapts(&stack));
        !is_stack_named && tuning.adapts(&own.path) != own.is_adapted(tuning)
    };
    if let Some(ExpertMatrix { stacks, .. }) =
        experts.iter().find(is_partly_named).and_then(|own| own.expert)
    {
        let [gate, up, _] = stacks.matrices;
        diagnostics.error("target_modules", msg!("experts-adapted-together", gate = gate, up = up));
    }
    if experts.iter().any(|own| own.is_adapted(tuning)) {
        let settings = [("use_dora", tuning.use_dora), ("lora_dropout", tuning.lora_dropout > 0.0)];
        let layers = config.architecture.input_stack().layers.iter();
        let of_mixers = layers.flat_map(|layer| layer.mixer.linears());
        let names =
            BTreeSet::from_iter(of_mixers.filter_map(|own| own.name.path.rsplit('.').next()));
        let names = Vec::from_iter(names).join(",");
        for (name, _) in settings.into_iter().filter(|(_, is_set)| *is_set) {
            diagnostics.error(name, msg!("experts-need-plain-lora", name = name, modules = &names));
        }
    }

    if params.calibrated_format().is_some()
        && params.leaves_adapter()
        && config.has_stacked_experts()
    {
        diagnostics.warn("quant_method", msg!("calibrated-experts-only-in-nibble"));
    }

    // A file stacks each matrix of a layer's experts as one tensor, of one type.
    let skips = |path: &str| params.quantization.skips(path);
    let differs_from_first = |linear: &LinearWeight| {
        linear.expert.is_some_and(|own| {
            let first = ExpertMatrix { expert: 0, ..own }.path();
            skips(&linear.path) != skips(&format!("{}.{first}", own.layer(&linear.path)))
        })
    };
    if experts.iter().any(differs_from_first) {
        diagnostics.error("quant_skip_modules", msg!("experts-skipped-together"));
    }
}
