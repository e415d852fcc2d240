//! Fills a job's unset parameters from the run that `init_from` names.
//!
//! An adapter works as it was trained only on the same base, in the same weight format, and with the
//! same LoRA settings.

use std::path::Path;

use serde::Deserialize;

use crate::io::allowed_paths::admit;
use crate::model::{Adapter, MANIFEST, result_folder};
use crate::msg;
use crate::params::{Field, Params, Request, fields, plain};
use crate::protocol::{RunFolder, read_versioned};
use crate::util::i18n::list;

const LORA_SETTINGS: [&str; 6] =
    ["tuner", "lora_rank", "lora_alpha", "target_modules", "use_rslora", "use_dora"];

#[derive(Deserialize)]
struct Manifest {
    params: Params,
}

/// Returns the parameters of the run that trained the adapter in `folder`, if Nibble trained it.
pub(super) fn trained_with(folder: &Path) -> Option<Params> {
    let run = RunFolder::new(folder.parent()?);
    if run.model() == folder {
        admit(&run.path().join("job.json")).ok()?;
        return run.read_job().ok()?;
    }
    admit(&folder.join(MANIFEST)).ok()?;
    read_versioned(&folder.join(MANIFEST)).ok()?.map(|Manifest { params }| params)
}

/// Inherits from the adapter that `init_from` names, and warns of each value that this changes. Any
/// fault in that adapter is left for the checks.
pub(super) fn from_init(mut request: Request) -> Request {
    let folder = request.given("init_from").and_then(|typed| result_folder(&plain(&typed)).ok());
    let adapter = folder.and_then(|folder| Adapter::open(&folder).ok().flatten());
    let earlier = adapter.and_then(|adapter| trained_with(&adapter.folder));
    let changes = earlier.map(|earlier| from_job(&mut request, &earlier)).unwrap_or_default();
    match changes.is_empty() {
        true => request,
        false => request.with_warning("init_from", msg!("init-inherits", settings = list(changes))),
    }
}

/// Inherits from `earlier` what the request leaves unset. Returns `name = value` for each change.
pub fn from_job(request: &mut Request, earlier: &Params) -> Vec<String> {
    let is_given = |name: &str| request.given(name).is_some();
    // A weight format is inherited whole or not at all. One that is calibrated cannot be, since a new
    // job would round the base anew.
    let takes_format = !is_given("quant_bits")
        && !is_given("quant_method")
        && earlier.calibrated_format().is_none();
    let values = earlier.values();
    let is_inherited = |field: &&Field| match field.name.as_str() {
        name if is_given(name) || !field.applies(&values) => false,
        "model" | "model_revision" => !is_given("model"),
        name => LORA_SETTINGS.contains(&name) || (takes_format && field.group == "quantization"),
    };
    let inherited = Vec::from_iter(fields().iter().filter(is_inherited));
    let own = request.clone().resolve().0.values();
    let mut changes = Vec::new();
    for Field { name, .. } in inherited {
        request.inherit(name, values[name].clone());
        changes.extend(
            (own[name] != values[name]).then(|| format!("{name} = {}", plain(&values[name]))),
        );
    }
    changes
}
