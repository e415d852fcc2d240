//! Looks a model's tensors up in its index, so that a mismatch shows before any shard is downloaded.

use std::collections::HashSet;

use crate::model::{BaseModel, ModelSource, TensorFile};
use crate::msg;
use crate::util::i18n::Message;

/// Routed experts are stored one by one or in stacks, and only the loader tells these apart.
const EXPERTS: &str = ".experts.";

/// Refuses a sharded checkpoint whose index lacks a tensor of the language model's body.
pub fn check(base: &BaseModel) -> Result<(), Message> {
    if !base.source.is_sharded()? {
        return Ok(());
    }
    let index = base.source.json(ModelSource::SHARD_INDEX)?;
    let names = index["weight_map"].as_object().into_iter().flat_map(|files| files.keys());
    // A quantized module holds tensors of its format's names, so any tensor below a module counts.
    let mut stored = HashSet::new();
    for name in names {
        stored.insert(name.as_str());
        stored.extend(name.match_indices('.').map(|(end, _)| &name[..end]));
    }
    let architecture = &base.config.architecture;
    let weights = architecture.modules().into_iter().map(|module| module.path + ".weight");
    let mut wanted = weights
        .chain(architecture.tensors().into_iter().map(|tensor| tensor.name))
        .filter(|name| !name.contains(EXPERTS))
        .map(|name| format!("{}{name}", base.config.root));
    let is_stored = |name: &str| {
        TensorFile::stored_names(name).any(|name| stored.contains(name.trim_end_matches(".weight")))
    };
    wanted
        .find(|name| !is_stored(name))
        .map_or(Ok(()), |name| Err(msg!("tensor-missing", name = name)))
}
