//! What a job starts from, short of the weights themselves.

use std::path::PathBuf;

use crate::fault::{AtField, Fault};
use crate::files::absolute;
use crate::model::{Adapter, DecoderConfig, ModelSource, TensorFile};
use crate::msg;
use crate::params::Params;

pub struct Base {
    /// `model`; or, where `init_from` is a fully tuned model, that.
    pub source: ModelSource,
    pub config: DecoderConfig,
    pub weight_files: Vec<String>,
    /// Where `init_from` is an adapter.
    pub adapter: Option<Adapter>,
}

/// `init_from` may name a run, or the result inside it.
fn earlier_result(typed: &str) -> Result<PathBuf, Fault> {
    let folder = absolute(typed);
    let is_result =
        |folder: &PathBuf| ["adapter_config.json", "config.json"].iter().any(|name| folder.join(name).exists());
    [folder.join("model"), folder]
        .into_iter()
        .find(is_result)
        .ok_or_else(|| msg!("init-no-result", path = typed))
        .at("init_from")
}

impl Base {
    pub fn open(params: &Params) -> Result<Base, Fault> {
        let earlier = params.tuning.init_from.as_deref().map(earlier_result).transpose()?;
        let adapter = earlier.as_deref().map(Adapter::open).transpose().at("init_from")?.flatten();
        let (name, field) = match earlier.filter(|_| adapter.is_none()) {
            Some(tuned) => (tuned.display().to_string(), "init_from"),
            None => (params.job.model.clone(), "model"),
        };
        let source = ModelSource::open(&name, params.job.model_revision.as_deref(), "config.json").at(field)?;
        let config = DecoderConfig::load(&source).at(field)?;
        let weight_files = source.weight_files().at(field)?;
        for path in weight_files.iter().filter_map(|name| source.on_disk(name)) {
            TensorFile::open(&path).at(field)?;
        }
        Ok(Base { source, config, weight_files, adapter })
    }
}
