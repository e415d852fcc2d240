//! Loads what a finished run left.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nibble::msg;
use nibble::params::{Params, Tuner};
use nibble::preflight::VisionBase;
use nibble::run::RunFolder;
use nibble::vision::PACKED_WEIGHTS;

use crate::context::Context;
use crate::export::packed;
use crate::models::{ImageModel, Start};

const BATCH_WITHOUT_A_JOB: u32 = 32;

/// A finished image run, or a packed file by itself.
pub struct Finished {
    pub params: Params,
    pub packed: Option<PathBuf>,
}

impl Finished {
    pub fn open(path: &Path) -> Result<Finished> {
        let folder = RunFolder::new(
            path.parent()
                .filter(|run| RunFolder::new(run).model() == path && run.join("job.json").exists())
                .unwrap_or(path),
        );
        let mut params = Params::default();
        (params.tuning.tuner, params.training.train_batch_size) = (Tuner::Full, BATCH_WITHOUT_A_JOB);
        if let Some(file) = [path.to_owned(), path.join(PACKED_WEIGHTS)].into_iter().find(|file| file.is_file()) {
            return Ok(Finished { params, packed: Some(file) });
        }
        let mut params = folder.read_job()?.ok_or_else(|| msg!("run-not-found", path = path))?;
        if !params.job.task.reads_images() {
            return Err(msg!("result-not-images", task = params.job.task.to_string()).into());
        }
        folder.read_summary()?.ok_or_else(|| msg!("init-no-result", path = path))?;
        params.tuning.init_from = Some(folder.model().display().to_string());
        Ok(Finished { packed: params.quantization.is_slb().then(|| folder.model().join(PACKED_WEIGHTS)), params })
    }

    pub fn batch_size(&self) -> usize {
        self.params.evaluation.valid_batch_size.unwrap_or(self.params.training.train_batch_size) as usize
    }

    pub fn load(&self, context: Context) -> Result<ImageModel> {
        let mut params = self.params.clone();
        let (classifier, weight_files, adapter) = match &self.packed {
            Some(file) => {
                let header = packed::read_header(file)?;
                params.quantization.quant_bits = header.bits;
                (header.classifier, vec![file.clone()], None)
            }
            None => {
                let base = VisionBase::open(&params)?;
                let on_disk = base
                    .source
                    .iter()
                    .flat_map(|source| base.weight_files.iter().map(|name| source.require(name, &mut |_, _| Ok(()))));
                let files = on_disk.collect::<Result<_, _>>()?;
                (base.for_job(&params, &base.trained_labels())?.0, files, base.adapter)
            }
        };
        let start = Start { weight_files: &weight_files, adapter: adapter.as_ref(), keeps_head: true, annealing: None };
        ImageModel::load(classifier, start, &params, context, &|_, _| Ok(()))
    }
}
