//! What an image job starts from, and whether it and the images suit the job.

use std::collections::BTreeSet;

use super::{GoOn, Measured, Workload, base, fit};
use crate::catalog::unsuited;
use crate::fault::{AtField, Fault, Findings};
use crate::i18n::list;
use crate::images::{Parts, Reader};
use crate::model::{Adapter, ModelSource, TextConfig};
use crate::msg;
use crate::params::{Augment, Params, Recipe, Task, Tuner};
use crate::slb::Annealing;
use crate::vision::{BUILT_IN, Classifier, Preprocessing, is_built_in};

pub struct VisionBase {
    /// `None` for a built-in model that starts from random weights.
    pub source: Option<ModelSource>,
    pub classifier: Classifier,
    pub weight_files: Vec<String>,
    pub adapter: Option<Adapter>,
}

impl VisionBase {
    pub fn open(params: &Params) -> Result<VisionBase, Fault> {
        let (adapter, name, field) = base::starting_point(params)?;
        let detects = params.job.task == Task::ObjectDetection;
        if detects && is_built_in(&name) {
            return Err(unsuited(&name, params.job.task)).at(field);
        }
        if is_built_in(&name) {
            return Ok(VisionBase {
                source: None,
                classifier: Classifier::built_in(&name),
                weight_files: Vec::new(),
                adapter,
            });
        }
        if !name.contains('/') && !crate::files::absolute(&name).is_dir() {
            return Err(msg!("model-not-built-in", model = name, known = list(BUILT_IN))).at(field);
        }
        let source = ModelSource::open(&name, params.job.model_revision.as_deref(), "config.json").at(field)?;
        let (model_type, is_text) =
            (source.json("config.json").at(field)?["model_type"].take(), TextConfig::load(&source).is_ok());
        if is_text || (model_type == "detr") != detects {
            return Err(unsuited(&source.name, params.job.task)).at(field);
        }
        let classifier = Classifier::load(&source).at(field)?;
        Ok(VisionBase {
            weight_files: base::weight_files(&source).at(field)?,
            source: Some(source),
            classifier,
            adapter,
        })
    }

    /// The classes that the stored head is for.
    pub fn trained_labels(&self) -> Vec<String> {
        let Some(adapter) = &self.adapter else { return self.classifier.labels() };
        let source = ModelSource::open(&adapter.folder.to_string_lossy(), None, "config.json");
        source.and_then(|source| Classifier::load(&source)).map(|classifier| classifier.labels()).unwrap_or_default()
    }

    /// The model for these classes, at the job's size of image.
    pub fn for_job(&self, params: &Params, labels: &[String]) -> Result<(Classifier, Preprocessing), Fault> {
        let own_size = self.classifier.preprocessing().at("model")?.size;
        let size = params.data.image_size.unwrap_or(own_size);
        // Position embeddings, and a linear layer on a flattened map, fit one size only.
        let takes_any = self.classifier.architecture().starts_with("resnet") || self.classifier.is_detector();
        if size != own_size && self.source.is_some() && !takes_any {
            return Err(msg!("image-size-fixed", size = own_size)).at("image_size");
        }
        let classifier = self.classifier.adapted(labels, size);
        let preprocessing = classifier.preprocessing().at("model")?;
        Ok((classifier, preprocessing))
    }
}

/// `None` if something is wrong.
pub(super) fn check(params: &mut Params, findings: &mut Findings, go_on: GoOn) -> Option<Measured> {
    let base = if findings.has_error("model") { None } else { findings.keep(VisionBase::open(params)) };
    let model = base.and_then(|base| {
        fit_to_model(params, &base, findings);
        findings.keep(base.for_job(params, &[]))
    });
    if findings.has_error("data_path") {
        return None;
    }
    let Some((classifier, preprocessing)) = model else {
        findings.keep(Parts::find(params, true));
        return None;
    };
    let on_progress = &mut |_, _| go_on();
    let images =
        findings.keep(Reader { params, preprocessing, memory_budget: 0, is_quick_check: true, on_progress }.read())?;
    findings.warnings.extend(images.warnings);
    let (train_rows, valid_rows) = (images.train.len() + images.unchecked, images.valid.map_or(0, |part| part.len()));
    if params.quantization.is_slb() && findings.errors.is_empty() {
        Annealing::new(params, train_rows).check(params, findings);
    }
    let count = train_rows + valid_rows + images.test.map_or(0, |part| part.len());
    let network = findings.keep(classifier.network().at("model"))?;
    Some(Measured { train_rows, valid_rows, workload: Workload::Images { network, preprocessing, count } })
}

/// For SLB on a model that has none.
pub(super) fn check_without_batch_norm(params: &Params, findings: &mut Findings) {
    if params.slb.slb_recipe == Recipe::Classic {
        findings.error("slb_recipe", msg!("slb-classic-needs-norm"));
    } else if params.slb.enable_bn_calibration {
        findings.warn("enable_bn_calibration", msg!("slb-no-batch-norm"));
    }
}

fn fit_to_model(params: &mut Params, base: &VisionBase, findings: &mut Findings) {
    let Some(network) = findings.keep(base.classifier.network().at("model")) else { return };
    let (settings, architecture) = (&params.quantization, base.classifier.architecture());
    if base.classifier.is_detector() && matches!(params.data.augment, Augment::Crop | Augment::CropFlip) {
        findings.error("augment", msg!("detector-no-crop"));
    }
    match (base.classifier.takes_adapters(), settings.is_slb()) {
        (true, true) if base.classifier.is_detector() => {
            return findings.error("quant_method", msg!("detector-no-slb"));
        }
        (true, true) => check_without_batch_norm(params, findings),
        (false, false) if settings.quant_bits > 0 => {
            return findings.error("quant_method", msg!("conv-needs-slb", model = architecture));
        }
        (false, _) if params.tuning.tuner == Tuner::Lora => {
            return findings.error("tuner", msg!("conv-needs-full", model = architecture));
        }
        _ => {}
    }
    let name = base.source.as_ref().map_or(&params.job.model, |source| &source.name).clone();
    match &base.adapter {
        Some(adapter) => fit::to_adapter(params, adapter, &name, &network.paths(false), findings),
        // An adapter's base must be the weights that it was trained on.
        None if params.tuning.init_from.is_none() || params.tuning.tuner == Tuner::Lora => params.job.model = name,
        None if [&params.job.model, architecture].into_iter().any(is_built_in) && params.job.model != architecture => {
            findings.error("init_from", msg!("init-other-architecture", model = architecture));
        }
        None => {}
    }
    let paths = network.paths(params.tuning.tuner == Tuner::Full);
    let names: BTreeSet<&str> = paths.iter().filter_map(|path| path.rsplit('.').next()).collect();
    fit::check_module_lists(params, &paths, "classifier", &list(names), findings);
}
