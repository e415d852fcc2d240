//! Checks a job's parameters against its model, and warns of each one that the model overrules.

use super::BaseModel;
use crate::model::Adapter;
use crate::msg;
use crate::params::{Params, Quantization, Tuner, covers_module, entries};
use crate::util::error::{AtField, Diagnostics};
use crate::util::i18n::list;

/// Checks the job against the adapter that it starts from. `linear_paths` are the layers that an
/// adapter could change.
pub fn to_adapter(
    params: &Params,
    adapter: &Adapter,
    base: &str,
    linear_paths: &[String],
    diagnostics: &mut Diagnostics,
) {
    diagnostics.keep(adapter.check_fits(&params.tuning, linear_paths).at("init_from"));
    if let Some(other) = adapter.base_model().filter(|&other| other != base) {
        diagnostics.warn("init_from", msg!("adapter-other-base", model = other));
    }
}

pub fn to_model(params: &mut Params, base: &BaseModel, diagnostics: &mut Diagnostics) {
    let paths = base.config.linear_paths();
    match (&base.adapter, &params.tuning.init_from) {
        (Some(adapter), _) => to_adapter(params, adapter, &base.source.name, &paths, diagnostics),
        (None, Some(_)) if params.job.model != base.source.name => {
            diagnostics.warn("init_from", msg!("init-replaces-model", path = &base.source.name));
        }
        (None, _) => {}
    }
    params.job.model.clone_from(&base.source.name);

    if let Some(limit) =
        base.config.length_limit().filter(|&limit| limit < params.data.max_length as usize)
    {
        params.data.max_length = limit as u32;
        diagnostics.warn("max_length", msg!("length-limited", limit = limit));
    }
    if i64::from(params.data.max_length) > base.config.max_positions {
        diagnostics.warn(
            "max_length",
            msg!("length-beyond-training", limit = base.config.max_positions as u64),
        );
    }
    if let Some(stored) = &base.config.stored_quantization {
        adopt_stored(params, stored, diagnostics);
    }
    let first_layer = &base.config.architecture.input_stack().layers[0];
    let known = list(first_layer.linears().into_iter().map(|linear| &linear.name.path));
    check_module_lists(params, &paths, "lm_head", &known, diagnostics);
}

fn adopt_stored(params: &mut Params, stored: &Quantization, diagnostics: &mut Diagnostics) {
    let asked = &mut params.quantization;
    let bits = u32::from(stored.quant_bits);
    let before = asked.clone();
    if params.tuning.tuner == Tuner::Full {
        return diagnostics.error("tuner", msg!("tuner-full-quantized"));
    }
    if asked.quant_bits > 0 && !asked.is_bnb(stored.quant_bits) {
        return diagnostics.error("quant_bits", msg!("quant-stored-differs", bits = bits));
    }
    asked.quant_bits = stored.quant_bits;
    asked.quant_method = stored.quant_method;
    asked.quant_skip_modules.clone_from(&stored.quant_skip_modules);
    if bits == 4 {
        asked.bnb_4bit_quant_type = stored.bnb_4bit_quant_type;
        asked.bnb_4bit_use_double_quant = stored.bnb_4bit_use_double_quant;
    }
    if *asked != before {
        diagnostics.warn("quant_bits", msg!("quant-stored-used", bits = bits));
    }
}

/// Checks that `target_modules` and `quant_skip_modules` name layers among `paths`. An error offers
/// `known` in place of a name that does not.
pub fn check_module_lists(
    params: &Params,
    paths: &[String],
    head: &str,
    known: &str,
    diagnostics: &mut Diagnostics,
) {
    let unknown = |name: &str| msg!("module-unknown", name = name, known = known);
    if params.tuning.tuner == Tuner::Lora {
        let targets = &params.tuning.target_modules;
        let stray = entries(targets)
            .find(|entry| !paths.iter().any(|path| crate::params::names_module(entry, path)));
        if let Some(name) = stray.or(entries(targets).next().is_none().then_some(targets)) {
            diagnostics.error("target_modules", unknown(name));
        }
    }
    let is_known =
        |entry: &&str| *entry == head || paths.iter().any(|path| covers_module(entry, path));
    if let Some(name) =
        entries(&params.quantization.quant_skip_modules).find(|entry| !is_known(entry))
    {
        diagnostics.error("quant_skip_modules", unknown(name));
    }
}
