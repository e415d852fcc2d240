//! Carries over the tensors of a decoder's checkpoint that full tuning leaves alone, so that the
//! result is a whole checkpoint. They are its buffers, an image or audio encoder that the task does
//! not use, and its layers for multi-token prediction.

use std::collections::HashSet;

use anyhow::Result;
use nibble::model::BaseModel;
use nibble::params::Params;
use nibble::protocol::Hardware;
use tch::Tensor;

use crate::models::{LoadPlan, TensorSources, TensorStream};
use crate::runtime::context::Context;
use crate::runtime::tensor_io::NamedTensors;

/// Returns the `trained` tensors, followed by the base's others as it stores them.
pub fn with_untrained(
    trained: &[(String, Tensor)],
    base: &BaseModel,
    params: &Params,
) -> Result<NamedTensors> {
    let mut all =
        Vec::from_iter(trained.iter().map(|(name, tensor)| (name.clone(), tensor.detach())));
    // What an encoder's checkpoint holds besides is the head of its pretraining.
    if !base.config.is_decoder() {
        return Ok(all);
    }
    let require = |name: &String| base.source.require(name, &mut |_, _| Ok(()));
    let files = base.weight_files.iter().map(require).collect::<Result<_, _>>()?;
    let sources = TensorSources::of_text(&base.config, files, None);
    let cpu = Context::new(&Hardware::default(), None);
    let stored = TensorStream::open(&sources, LoadPlan::as_stored(params), cpu)?;
    let names: HashSet<&String> = trained.iter().map(|(name, _)| name).collect();
    for entry in &stored.entries {
        if entry.matrix.is_none() && !names.contains(&entry.name) {
            all.push((entry.name.clone(), stored.merged(entry)?));
        }
    }
    Ok(all)
}
