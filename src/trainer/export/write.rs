//! Writes a model's files in one export format, and reads them back.

use std::fs;
use std::path::Path;

use anyhow::Result;
use nibble::model::BaseModel;
use nibble::model::low_bit::{Layout, Target};
use nibble::msg;
use nibble::params::{ExportFormat, Modality, Quantization, Tuner};
use nibble::protocol::{ExportRequest, MergeInto, Phase};

use super::check::Scorer;
use super::merge::Merge;
use super::{checkpoint, gguf, onnx};
use crate::artifact::trained_model::{PACKED_BASE, TrainedModel};
use crate::compress::{self, Calibration, spread_rows};
use crate::models::{LayerwiseDecoder, LoadPlan, TensorSources, TensorStream};
use crate::runtime::context::Context;
use crate::runtime::failure;
use crate::runtime::stdout::{progress, warn};

/// An export calibrates on about this many tokens of the run's training rows.
const CALIBRATION_TOKENS: u32 = 16_384;
/// Weights of this many bits or more are rounded without calibration, which would gain nothing.
const UNCALIBRATED_BITS: u8 = 8;

pub struct Writer<'a> {
    pub run: &'a TrainedModel,
    pub request: ExportRequest,
    pub scorer: &'a Scorer<'a>,
    pub context: Context,
    /// Temporary files go into this folder, which is on the export's disk.
    pub scratch: &'a Path,
}

/// The files of one export.
pub struct Written<'a> {
    folder: &'a Path,
    /// A GGUF file is read back with the table of its tensors.
    gguf: Option<gguf::Contents>,
    /// The number of training rows that the export calibrated its weights on, if it did.
    pub calibration_rows: Option<usize>,
}

impl Writer<'_> {
    /// Returns the low-bit file that the request is for, if it is for one.
    fn target(&self) -> Option<Target> {
        let settings = &self.run.params.quantization;
        let group_size = self.run.params.calibrated_format().and(settings.quant_group_size);
        let integers = self.request.bits.map(|bits| Target::CompressedTensors { bits, group_size });
        self.request.file_type(&self.run.params).map(Target::Gguf).or(integers)
    }

    /// Whether the run's weights already lie on the export's grids.
    fn is_as_trained(&self) -> bool {
        !self.run.has_adapter() && self.target() == Target::of_job(&self.run.params)
    }

    pub fn calibrates(&self) -> bool {
        let is_low_bit = |target: Target| target.bits() < UNCALIBRATED_BITS;
        self.target().is_some_and(is_low_bit) && !self.is_as_trained()
    }

    /// Writes the export into `folder`. A format that is a single file gets the name `file_name`.
    pub fn write<'f>(
        &self,
        folder: &'f Path,
        file_name: &str,
        into: Option<MergeInto>,
    ) -> Result<Written<'f>> {
        let Writer { run, context, .. } = *self;
        let file = folder.join(file_name);
        let merged =
            |settings| checkpoint::merged(folder, &Merge::new(run, into)?, settings, context);
        match self.request.format {
            ExportFormat::Adapter => {
                checkpoint::copy_files(&run.folder, folder, &[])?;
                // An adapter that was tuned on a calibrated base needs that base, which no other
                // program can make again.
                let is_gptq = run.params.calibrated_format().is_some();
                if let Some(base) = run.packed_base.as_ref().filter(|_| is_gptq) {
                    fs::create_dir(folder.join(PACKED_BASE))?;
                    checkpoint::copy_files(base, &folder.join(PACKED_BASE), &[])?;
                }
            }
            ExportFormat::Merged if run.params.tuning.tuner == Tuner::Full => {
                checkpoint::copy_files(&run.folder, folder, &[])?
            }
            ExportFormat::Merged => merged(&Quantization::default())?,
            ExportFormat::Bnb => merged(&checkpoint::as_bnb(&run.params))?,
            ExportFormat::Packed => match &run.packed_file {
                Some(packed) => match run.params.job.task.spec().modality {
                    // A tabular model needs its schema too, so all but the float weights are copied.
                    Modality::Table => {
                        checkpoint::copy_files(&run.folder, folder, &["model.safetensors"])?
                    }
                    Modality::Image | Modality::Text => drop(fs::copy(packed, &file)?),
                },
                None => checkpoint::packed(folder, run, context)?,
            },
            ExportFormat::Gguf | ExportFormat::CompressedTensors => {
                return self.write_low_bit(folder, &file, &Merge::new(run, into)?);
            }
            ExportFormat::Onnx => fs::write(&file, onnx::encode(&run.image_model(context)?))?,
        }
        Ok(Written { folder, gguf: None, calibration_rows: None })
    }

    fn write_low_bit<'f>(
        &self,
        folder: &'f Path,
        file: &Path,
        merge: &Merge,
    ) -> Result<Written<'f>> {
        let Writer { run, context, .. } = *self;
        let base = merge.model.open_text()?;
        let target = self.target().expect("the format has a target");
        let settings = &run.params.quantization;
        let skips = |path: &str| run.params.calibrated_format().is_some() && settings.skips(path);
        let layout = Layout::new(target, &base.config, skips)?;
        layout.fallback_warning().map(warn).transpose()?;
        // The header comes first, since it refuses a tokenizer that llama.cpp lacks.
        let header = match target {
            Target::Gguf(file_type) => Some(gguf::describe(file, run, &base, file_type)?),
            Target::CompressedTensors { .. } => None,
        };

        let (float, tensor_sources, _) = merge.open(context)?;
        let shards = tempfile::tempdir_in(self.scratch)?;
        let calibrated = match self.calibrates() {
            true => {
                self.calibrate(&base, merge, &float, &tensor_sources, &layout, shards.path())?
            }
            false => None,
        };
        let (tensors, calibration_rows) = match calibrated {
            Some((sources, rows)) => (
                TensorStream::open(&sources, LoadPlan::as_stored(&run.params), context)?,
                Some(rows),
            ),
            None => (float, None),
        };
        let gguf = match header {
            Some(header) => Some(gguf::write(file, header, &base.config, &tensors, &layout)?),
            None => {
                checkpoint::copy_beside_weights(&run.folder, folder)?;
                compress::write_model(folder, &base, &tensors, target.bits(), |entry| {
                    progress(Phase::Save, 0, 0)?;
                    let grid = entry.module().and_then(|module| layout.grid(module));
                    grid.map(|grid| tensors.on_grid(entry, grid)).transpose()
                })?;
                None
            }
        };
        Ok(Written { folder, gguf, calibration_rows })
    }

    /// Calibrates into `folder`, and returns the shards with the number of rows that they were
    /// calibrated on. If the run's data is gone, it warns and returns `None`.
    fn calibrate(
        &self,
        base: &BaseModel,
        merge: &Merge,
        tensors: &TensorStream,
        tensor_sources: &TensorSources,
        layout: &Layout,
        folder: &Path,
    ) -> Result<Option<(TensorSources, usize)>> {
        let rows = match self.scorer.corpus() {
            Ok(corpus) => spread_rows(&corpus.train.rows, CALIBRATION_TOKENS),
            Err(error) => {
                warn(msg!("export-uncalibrated", reason = failure::explain(&error, folder)))?;
                return Ok(None);
            }
        };
        let calibration = Calibration {
            model: &LayerwiseDecoder::open(
                base,
                &tensor_sources.files,
                merge.plan(),
                self.context,
            )?,
            tensors,
            layout,
            rows: &rows,
            on_progress: &|done, total| Ok(progress(Phase::Calibrate, done, total)?),
        };
        let shards = calibration.run(folder, &|_| Ok(()))?;
        Ok(Some((TensorSources::of_text(&base.config, shards, None), rows.len())))
    }

    /// Loads the export from its files, and passes it to `then`.
    pub fn read_back<T>(
        &self,
        written: &Written,
        then: impl FnOnce(&TrainedModel) -> Result<T>,
    ) -> Result<T> {
        let run = self.run;
        let model_in = |folder: &Path| {
            let summary = run.summary.clone().unwrap_or_default();
            TrainedModel::in_folder(folder.to_owned(), run.params.clone(), summary)
        };
        let Some(contents) = &written.gguf else { return then(&model_in(written.folder)) };
        let folder = tempfile::tempdir_in(self.scratch)?;
        checkpoint::copy_beside_weights(&run.folder, folder.path())?;
        contents.to_checkpoint(folder.path(), &run.open_text()?.source)?;
        then(&model_in(folder.path()))
    }
}
