//! Checks a job's parameters against its model, and warns of each one that the model overrules.

mod experts;

use std::collections::BTreeSet;

use super::{BaseModel, inherit};
use crate::model::architecture::Architecture;
use crate::model::layer_spec::LayerSpec;
use crate::model::low_bit::Layout;
use crate::model::stored_quantization::StoredQuantization;
use crate::model::{Adapter, LinearWeight};
use crate::msg;
use crate::params::{Objective, Params, QuantMethod, Quantization, Tuner, covers_module, entries};
use crate::protocol::typed;
use crate::util::error::{AtField, Diagnostics};
use crate::util::i18n::list;

/// Checks the job against the adapter that it starts from. `linear_paths` are the layers that an
/// adapter could change, and `experts` those of them that belong to routed experts.
pub fn to_adapter(
    params: &Params,
    adapter: &Adapter,
    base: &str,
    (linear_paths, experts): (&[String], &[LinearWeight]),
    diagnostics: &mut Diagnostics,
) {
    diagnostics.keep(adapter.check_fits(&params.tuning, linear_paths, experts).at("init_from"));
    if let Some(other) = adapter.base_model().filter(|&other| other != base) {
        diagnostics.warn("init_from", msg!("adapter-other-base", model = other));
    }
    if let Some(earlier) = inherit::trained_with(&adapter.folder) {
        to_earlier_format(params, &earlier.quantization, diagnostics);
    }
}

/// Warns if the job's base is not in the format that its adapter was trained on.
pub fn to_earlier_format(params: &Params, then: &Quantization, diagnostics: &mut Diagnostics) {
    let now = &params.quantization;
    if params.calibrated_format().is_some() {
        if let Some(method) = then.quant_method {
            let (method, bits) = (typed(method), u32::from(then.quant_bits));
            diagnostics
                .warn("init_from", msg!("adapter-base-requantized", method = method, bits = bits));
        }
    } else if (then.quant_method, then.quant_bits) != (now.quant_method, now.quant_bits) {
        let [then, now] = [then, now].map(|own| match own.quant_method {
            Some(method) => {
                msg!("format-in-bits", method = typed(method), bits = u32::from(own.quant_bits))
            }
            None => msg!("format-in-float"),
        });
        diagnostics.warn("quant_bits", msg!("init-other-format", then = then, now = now));
    }
}

pub fn to_model(params: &mut Params, base: &BaseModel, diagnostics: &mut Diagnostics) {
    super::saved_modules::check(params, &base.config, diagnostics);
    let mut paths = base.config.linear_paths();
    let experts =
        Vec::from_iter(base.config.linears().into_iter().filter(|own| own.expert.is_some()));
    match (&base.adapter, &params.tuning.init_from) {
        (Some(adapter), _) => {
            to_adapter(params, adapter, &base.source.name, (&paths, &experts), diagnostics)
        }
        (None, Some(_)) if params.job.model != base.source.name => {
            diagnostics.warn("init_from", msg!("init-replaces-model", path = &base.source.name));
        }
        (None, _) => {}
    }
    params.job.model.clone_from(&base.source.name);
    let task = params.job.task;
    if let Architecture::Decoder(decoder) = &base.config.architecture
        && !decoder.classifies
        && !task.writes_text()
        && task.spec().objective != Objective::Embedding
    {
        diagnostics.error("model", msg!("model-has-no-classifier", task = task.to_string()));
    }
    for warning in base.config.embedder.iter().flat_map(|embedder| embedder.warnings()) {
        diagnostics.warn("model", warning);
    }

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
    // `qat` and `slb` dequantize whatever they are given, and calibrate that on their own grid.
    match &base.config.stored_quantization {
        Some(stored) if !params.trains_shipped_weights() => {
            adopt_stored(params, stored, diagnostics)
        }
        None if params.quantization.quant_method == Some(QuantMethod::Stored) => {
            diagnostics.error("quant_method", msg!("quant-not-stored"));
        }
        Some(_) | None => {}
    }
    if !diagnostics.has_error("quant_method")
        && let Some(layout) = Layout::of_job(params, &base.config)
    {
        let field = if params.quantization.quant_group_size.is_some() {
            "quant_group_size"
        } else {
            "quant_method"
        };
        let warning =
            diagnostics.keep(layout.at(field)).and_then(|layout| layout.fallback_warning());
        warning.into_iter().for_each(|warning| diagnostics.warn("quant_gguf_type", warning));
    }
    // The first expert stands for the others, and each kind of layer is listed once.
    let layers = base.config.architecture.input_stack().layers.iter();
    let mut listed = BTreeSet::new();
    let known = layers.flat_map(LayerSpec::linears).filter(|linear| {
        linear.expert.is_none_or(|own| own.expert == 0) && listed.insert(&linear.name.path)
    });
    let known = list(known.map(|linear| &linear.name.path));
    paths.extend(experts::stack_paths(&experts));
    experts::check(params, &base.config, &experts, diagnostics);
    check_module_lists(params, &paths, "lm_head", &known, diagnostics);
}

/// Makes the job's quantization that of its checkpoint, unless the job asks for another.
fn adopt_stored(params: &mut Params, stored: &StoredQuantization, diagnostics: &mut Diagnostics) {
    if params.tuning.tuner == Tuner::Full {
        return diagnostics.error("tuner", msg!("tuner-full-quantized"));
    }
    let own = &stored.settings;
    match own.quant_method {
        Some(QuantMethod::Qat) => {
            return diagnostics.error("quant_method", msg!("quant-stored-for-gguf"));
        }
        Some(QuantMethod::Slb) => {
            return diagnostics.error("quant_method", msg!("quant-stored-in-one-bit"));
        }
        _ => {}
    }
    // A base in the format that `gptq` calibrates to trains as that method's own does, in the tasks
    // that have the method.
    let is_gptq = own.quant_method == Some(QuantMethod::Gptq);
    let is_calibrated = is_gptq && params.job.task.is_text_causal();
    let method =
        if is_gptq && !is_calibrated { Some(QuantMethod::Stored) } else { own.quant_method };
    let asked = &mut params.quantization;
    let (format, bits) = (stored.name, u32::from(own.quant_bits));
    let names_it = [method, stored.like_method, Some(QuantMethod::Stored)];
    if asked.quant_bits > 0
        && (asked.quant_bits != own.quant_bits || !names_it.contains(&asked.quant_method))
    {
        let differs =
            msg!("quant-stored-otherwise", format = format, method = typed(method), bits = bits);
        return diagnostics.error("quant_bits", differs);
    }
    let before = asked.clone();
    asked.quant_bits = own.quant_bits;
    asked.quant_method = method;
    asked.quant_skip_modules.clone_from(&own.quant_skip_modules);
    if is_calibrated || !is_gptq && before.quant_method == Some(QuantMethod::Gptq) {
        asked.quant_format = own.quant_format;
        asked.quant_group_size = own.quant_group_size;
    }
    if own.is_bnb(4) {
        asked.bnb_4bit_quant_type = own.bnb_4bit_quant_type;
        asked.bnb_4bit_use_double_quant = own.bnb_4bit_use_double_quant;
    }
    if *asked != before {
        diagnostics.warn("quant_bits", msg!("quant-stored-used", method = format, bits = bits));
    }
    if stored.quantizes_activations {
        diagnostics.warn("model", msg!("quant-stored-activations", format = format));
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
