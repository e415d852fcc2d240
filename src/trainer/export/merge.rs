//! Says which weights an export is made from: a run's result, with its adapter merged into one of
//! its bases.

use anyhow::Result;
use nibble::model::ModelSource;
use nibble::msg;
use nibble::protocol::MergeInto;

use crate::artifact::trained_model::TrainedModel;
use crate::models::{LoadPlan, TensorSources, TensorStream};
use crate::runtime::context::Context;

pub struct Merge {
    pub model: TrainedModel,
    /// Whether the base is quantized as in training before the adapter is added.
    quantizes: bool,
}

/// Returns the run as it would be over its float base, if that is available.
pub fn over_original(run: &TrainedModel) -> Result<Option<TrainedModel>> {
    if run.packed_base.is_none() {
        return Ok(run.has_original()?.then(|| run.clone()));
    }
    // A packed export is meant to stand alone, and a `gptq` run still names the base that it read.
    let original = TrainedModel { packed_base: None, ..run.clone() };
    let is_gptq = run.params.calibrated_format().is_some();
    Ok((is_gptq && original.has_original().unwrap_or(false)).then_some(original))
}

impl Merge {
    /// `into` is `None` for a run with a single base, and is never `best`.
    pub fn new(run: &TrainedModel, into: Option<MergeInto>) -> Result<Merge> {
        Ok(match into {
            Some(MergeInto::Original) => {
                let model = over_original(run)?.ok_or_else(|| msg!("export-no-original"))?;
                Merge { model, quantizes: false }
            }
            Some(MergeInto::Dequantized | MergeInto::Best) | None => {
                Merge { model: run.clone(), quantizes: run.has_original()? }
            }
        })
    }

    pub fn plan(&self) -> LoadPlan<'_> {
        LoadPlan { quantizes: self.quantizes, ..self.model.plan() }
    }

    pub fn open(&self, context: Context) -> Result<(TensorStream<'_>, TensorSources, ModelSource)> {
        let (tensor_sources, source) = self.model.tensor_sources()?;
        Ok((TensorStream::open(&tensor_sources, self.plan(), context)?, tensor_sources, source))
    }
}
