//! Fills a job's unset parameters from the run that `init_from` names.
//!
//! An adapter works as it was trained only on the same base, in the same weight format, and with the
//! same LoRA settings.

use std::path::Path;

use serde::Deserialize;

use super::pending::PendingStart;
use crate::io::allowed_paths::admit;
use crate::model::{Adapter, MANIFEST, result_folder};
use crate::msg;
use crate::params::{Field, Params, Request, fields, plain, setting};
use crate::protocol::{RunFolder, read_versioned, typed};
use crate::util::error::{AtField, Diagnostics};
use crate::util::i18n::Message;

pub(super) const LORA_SETTINGS: [&str; 7] = [
    "tuner",
    "modules_to_save",
    "lora_rank",
    "lora_alpha",
    "target_modules",
    "use_rslora",
    "use_dora",
];

#[derive(Deserialize)]
struct Manifest {
    params: Params,
}

/// Returns the parameters of the run that trained the result in `folder`, if Nibble trained it.
pub(super) fn trained_with(folder: &Path) -> Option<Params> {
    let run = RunFolder::new(folder.parent()?);
    if run.model() == folder {
        admit(&run.path().join("job.json")).ok()?;
        return run.read_job().ok()?;
    }
    admit(&folder.join(MANIFEST)).ok()?;
    read_versioned(&folder.join(MANIFEST)).ok()?.map(|Manifest { params }| params)
}

/// Resolves a request, with what it inherits from the model that `init_from` names. If that model is yet
/// to be made, it returns what is known of it.
pub(super) fn resolve(request: Request) -> (Params, Diagnostics, Option<PendingStart>) {
    let Some(typed) = request.given("init_from").map(|path| plain(&path)) else {
        let (params, diagnostics) = request.resolve();
        return (params, diagnostics, None);
    };
    let (request, pending, cause) = match PendingStart::of(&request, &typed).at("init_from") {
        Ok(Some(pending)) => {
            let earlier = &pending.earlier;
            (from_earlier(request, earlier, earlier.leaves_adapter()), Some(pending), None)
        }
        Ok(None) => match result_folder(&typed) {
            Ok(folder) => (from_result(request, &folder), None, None),
            // The checks stop at a missing model, and so would never say why none was inherited.
            Err(cause) if request.given("model").is_none() => (request, None, Some(cause)),
            Err(_) => (request, None, None),
        },
        Err(cause) => (request, None, Some(cause)),
    };
    let (params, mut diagnostics) = request.resolve();
    cause.into_iter().for_each(|cause| diagnostics.error(&cause.field, cause.message));
    (params, diagnostics, pending)
}

/// Inherits from the result in `folder`, and warns of each value that this changes. Any fault in
/// that result is left for the checks.
fn from_result(request: Request, folder: &Path) -> Request {
    let Ok(adapter) = Adapter::open(folder) else { return request };
    let Some(earlier) = trained_with(folder) else { return request };
    from_earlier(request, &earlier, adapter.is_some())
}

fn from_earlier(mut request: Request, earlier: &Params, is_adapter: bool) -> Request {
    if !is_adapter {
        return from_whole_model(request, earlier);
    }
    let changes = from_job(&mut request, earlier);
    match changes.is_empty() {
        true => request,
        false => request.with_warning("init_from", msg!("init-inherits", settings = changes)),
    }
}

/// A whole model takes the place of `model`, and works under any tuner and format. So the job takes
/// only that name, and is warned if it would leave a low-bit model in float unasked.
fn from_whole_model(mut request: Request, earlier: &Params) -> Request {
    if request.given("model").is_none() {
        request.inherit("model", earlier.job.model.clone().into());
        if request.given("hub").is_none() {
            request.inherit("hub", earlier.values()["hub"].take());
        }
    }
    let own = &earlier.quantization;
    match own.quant_method.filter(|_| !names_format(&request)) {
        Some(method) => {
            let (method, bits) = (typed(method), u32::from(own.quant_bits));
            request.with_warning("quant_bits", msg!("init-in-float", method = method, bits = bits))
        }
        None => request,
    }
}

fn names_format(request: &Request) -> bool {
    ["quant_bits", "quant_method"].iter().any(|name| request.given(name).is_some())
}

/// Inherits from `earlier` what the request leaves unset. Returns each setting that this changes.
pub fn from_job(request: &mut Request, earlier: &Params) -> Vec<Message> {
    let is_given = |name: &str| request.given(name).is_some();
    // A weight format is inherited whole or not at all. One that is calibrated cannot be, since a new
    // job would round the base anew.
    let takes_format = !names_format(request) && earlier.calibrated_format().is_none();
    let values = earlier.values();
    let is_inherited = |field: &&Field| match field.name.as_str() {
        name if is_given(name) || !field.applies(&values) => false,
        "model" | "model_revision" | "hub" => !is_given("model"),
        name => LORA_SETTINGS.contains(&name) || (takes_format && field.group == "quantization"),
    };
    let inherited = Vec::from_iter(fields().iter().filter(is_inherited));
    let own = request.clone().resolve().0.values();
    let mut changes = Vec::new();
    for Field { name, .. } in inherited {
        request.inherit(name, values[name].clone());
        changes.extend((own[name] != values[name]).then(|| setting(name, &values[name])));
    }
    changes
}
