//! Checks that the model and the images suit an image job.

use std::collections::BTreeSet;

use super::{CancelCheck, DataSize, Workload, fit};
use crate::data::image::{ImageSplits, Reader};
use crate::model::VisionBaseModel;
use crate::msg;
use crate::params::annealing::Annealing;
use crate::params::model_names::is_built_in;
use crate::params::{Augment, Params, Recipe, Tuner};
use crate::util::error::{AtField, Diagnostics};
use crate::util::i18n::list;
use crate::util::stage::{self, Input};

/// Checks an image job, and returns `None` if an error keeps its data from being measured.
pub(super) fn check(
    params: &mut Params,
    diagnostics: &mut Diagnostics,
    check_cancelled: CancelCheck,
) -> Option<DataSize> {
    let base = if diagnostics.has_error("model") {
        None
    } else {
        let _stage = stage::enter(Input::Model, "model");
        diagnostics.keep(VisionBaseModel::open(params))
    };
    let model = base.and_then(|base| {
        if let Some(warning) = base.source.as_ref().and_then(|source| source.outage_warning()) {
            diagnostics.warn("model", warning);
        }
        fit_to_model(params, &base, diagnostics);
        diagnostics.keep(base.for_job(params, &[]))
    });
    if diagnostics.has_error("data_path") {
        return None;
    }
    let Some((classifier, preprocessing)) = model else {
        diagnostics.keep(ImageSplits::find(params, true));
        return None;
    };
    let on_progress = &mut |_, _| check_cancelled();
    let images = diagnostics.keep(
        Reader { params, preprocessing, memory_budget: 0, is_quick_check: true, on_progress }
            .read(),
    )?;
    diagnostics.warnings.extend(images.warnings);
    let train_rows = images.train.len() + images.unchecked;
    let valid_rows = images.valid.map_or(0, |part| part.len());
    if params.quantization.is_slb() && diagnostics.errors.is_empty() {
        Annealing::new(params, train_rows).check(params, diagnostics);
    }
    let count = train_rows + valid_rows + images.test.map_or(0, |part| part.len());
    let network = diagnostics.keep(classifier.network().at("model"))?;
    Some(DataSize {
        train_rows,
        valid_rows,
        workload: Workload::Images { network, preprocessing, count },
    })
}

/// Checks the SLB parameters for a model that has no batch normalization.
pub(super) fn check_without_batch_norm(params: &Params, diagnostics: &mut Diagnostics) {
    if params.slb.slb_recipe == Recipe::Classic {
        diagnostics.error("slb_recipe", msg!("slb-classic-needs-norm"));
    } else if params.slb.enable_bn_calibration {
        diagnostics.warn("enable_bn_calibration", msg!("slb-no-batch-norm"));
    }
}

fn fit_to_model(params: &mut Params, base: &VisionBaseModel, diagnostics: &mut Diagnostics) {
    let Some(network) = diagnostics.keep(base.classifier.network().at("model")) else { return };
    let settings = &params.quantization;
    let architecture = base.classifier.architecture();
    if base.classifier.is_detector()
        && matches!(params.data.augment, Augment::Crop | Augment::CropFlip)
    {
        diagnostics.error("augment", msg!("detector-no-crop"));
    }
    match (base.classifier.takes_adapters(), settings.is_slb()) {
        (true, true) if base.classifier.is_detector() => {
            return diagnostics.error("quant_method", msg!("detector-no-slb"));
        }
        (true, true) => check_without_batch_norm(params, diagnostics),
        (false, false) if settings.quant_bits > 0 => {
            return diagnostics.error("quant_method", msg!("conv-needs-slb", model = architecture));
        }
        (false, _) if params.tuning.tuner == Tuner::Lora => {
            return diagnostics.error("tuner", msg!("conv-needs-full", model = architecture));
        }
        _ => {}
    }
    let name = base.source.as_ref().map_or(&params.job.model, |source| &source.name).clone();
    match &base.adapter {
        Some(adapter) => {
            fit::to_adapter(params, adapter, &name, (&network.paths(false), &[]), diagnostics)
        }
        // An adapter's base must be the weights that it was trained on.
        None if params.tuning.init_from.is_none() || params.tuning.tuner == Tuner::Lora => {
            params.job.model = name
        }
        None if [&params.job.model, architecture].into_iter().any(is_built_in)
            && params.job.model != architecture =>
        {
            diagnostics.error("init_from", msg!("init-other-architecture", model = architecture));
        }
        None => {}
    }
    let paths = network.paths(params.tuning.tuner == Tuner::Full);
    let names: BTreeSet<&str> = paths.iter().filter_map(|path| path.rsplit('.').next()).collect();
    fit::check_module_lists(params, &paths, "classifier", &list(names), diagnostics);
}
