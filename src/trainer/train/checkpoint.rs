//! Saving checkpoints and resuming from them.
//!
//! A checkpoint is one safetensors file, so that it is either whole or not there. The names in its
//! header and of its tensors are stored data.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use nibble::io::files::{self, unreadable, unwritable};
use nibble::model::TensorFile;
use nibble::msg;
use nibble::params::Params;
use nibble::params::precision::Dtype;
use nibble::protocol::{self, Event, EventReader, FORMAT_VERSION, RunFolder};
use nibble::util::i18n::{Message, list};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tch::Tensor;

use super::{Fingerprints, Setup, Trainer, TrainerState};
use crate::runtime::hardware::peak_memory_mib;
use crate::runtime::tensor_io::{self, NamedTensors};
use crate::tasks::Task;

const METADATA_KEY: &str = "nibble";

#[derive(Serialize, Deserialize)]
struct Header {
    format_version: u64,
    params: Params,
    #[serde(rename = "identity")]
    fingerprints: Fingerprints,
    state: TrainerState,
    /// The sum of the tensors' CRC-32C values. A disk can damage a file without changing its
    /// length.
    checksum: u32,
}

impl<T: Task> Trainer<'_, T> {
    /// Returns the live tensors that a checkpoint holds: weights, buffers, optimizer state and EMA.
    pub(super) fn state_dict(&self) -> NamedTensors {
        let task = self.setup.task;
        let weights = task
            .parameters()
            .iter()
            .chain(task.buffers())
            .map(|(name, tensor)| (format!("weights.{name}"), tensor.detach()));
        weights.chain(self.optimizer.state()).chain(self.ema.state()).collect()
    }

    /// Writes a checkpoint on the leader. It does nothing if there is nothing new, or during a
    /// streak of bad steps, when the last good checkpoint must stay.
    pub(super) fn save_checkpoint(&mut self) -> Result<()> {
        let Setup { params, process_group, reporter, context, .. } = *self.setup;
        let step = self.state.step;
        if step == self.saved_step || self.state.bad_streak > 0 || !process_group.is_leader() {
            return Ok(());
        }
        self.state.peak_memory_mib =
            self.state.peak_memory_mib.max(peak_memory_mib(context.device));
        let tensors = self.state_dict();
        let header = serde_json::to_string(&Header {
            format_version: FORMAT_VERSION,
            params: params.clone(),
            fingerprints: self.setup.fingerprints.clone(),
            state: self.state.clone(),
            checksum: tensors
                .iter()
                .fold(0, |sum, (_, tensor)| sum.wrapping_add(tensor_io::checksum(tensor))),
        })?;
        // A checkpoint must never be ahead of the events on disk, or a resumed run would lack some.
        reporter.sync()?;
        let path = reporter.folder.checkpoint(self.run_step(step));
        fs::create_dir_all(reporter.folder.checkpoints())
            .and_then(|()| {
                files::replace(&path, |draft| {
                    tensor_io::write(draft, &tensors, (METADATA_KEY, &header))
                })
            })
            .map_err(|error| unwritable(&path, error))?;
        self.saved_step = step;
        self.saved_at = Instant::now();
        Ok(reporter.emit(Event::Checkpoint { step: self.run_step(step) })?)
    }

    /// Deletes the checkpoints beyond `save_total_limit`, except the best. Call it only once the
    /// newest has proved good, by giving a finite loss or by being the last.
    pub(super) fn prune_checkpoints(&self) -> Result<()> {
        let Setup { params, process_group, reporter, .. } = *self.setup;
        if !process_group.is_leader() {
            return Ok(());
        }
        let old =
            self.checkpoint_steps().into_iter().skip(params.logging.save_total_limit as usize);
        for step in old.filter(|&step| {
            self.state.best.as_ref().is_none_or(|best| self.run_step(best.step) != step)
        }) {
            files::ignore_missing(fs::remove_file(reporter.folder.checkpoint(step)))?;
        }
        Ok(())
    }

    /// Restores the weights that validated best, and returns the number of updates that they have
    /// had. If their checkpoint is lost, the last weights stay.
    pub(super) fn restore_best(&mut self) -> Result<u64> {
        let reporter = self.setup.reporter;
        let Some(best) = self.state.best.clone().filter(|best| best.step != self.state.step) else {
            return Ok(self.state.updates);
        };
        let path = reporter.folder.checkpoint(self.run_step(best.step));
        let Ok((file, header)) = open(&path) else {
            self.state.best = None;
            reporter.warn(msg!("best-checkpoint-lost", path = path.as_path()))?;
            return Ok(self.state.updates);
        };
        restore(&file, self.state_dict())?;
        // From here the tensors are not this step's, and must never be saved as such.
        self.state.eval = Some(best.metrics);
        self.saved_step = self.state.step;
        reporter.warn(msg!("best-step-used", best = best.step, last = self.state.step))?;
        Ok(serde_json::from_value::<Header>(header)?.state.updates)
    }

    /// Resumes from the newest checkpoint that is intact.
    pub(super) fn resume(&mut self) -> Result<()> {
        let reporter = self.setup.reporter;
        // A process that was killed during a save leaves a temporary file.
        for entry in fs::read_dir(reporter.folder.checkpoints()).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().contains(".tmp") {
                fs::remove_file(entry.path())?;
            }
        }
        for step in self.checkpoint_steps() {
            let path = reporter.folder.checkpoint(step);
            let Ok((file, header)) = open(&path) else {
                reporter.warn(msg!("checkpoint-damaged", path = path.as_path()))?;
                // The file is kept for inspection, under a name that does not count towards the
                // limit.
                fs::rename(&path, path.with_added_extension("damaged"))?;
                continue;
            };
            protocol::check_format(&path, &header["format_version"])?;
            let header: Header =
                serde_json::from_value(header).map_err(|error| unreadable(&path, error))?;
            self.check_same_run(&header)?;
            restore(&file, self.state_dict())?;
            // Another device may need loss scaling where the first did not, or the reverse.
            let grad_scaler = self
                .state
                .grad_scaler
                .take()
                .map(|fresh| header.state.grad_scaler.clone().unwrap_or(fresh));
            self.state =
                TrainerState { grad_scaler, precision: self.state.precision, ..header.state };
            self.saved_step = self.state.step;
            break;
        }
        let mut earlier = EventReader::new(reporter.folder.events(), 0);
        let attempts =
            earlier.drain().filter(|record| matches!(record.event, Event::Plan(_))).take(2).count();
        if self.state.step > 0 || attempts > 1 {
            reporter.emit(Event::Resumed { step: self.run_step(self.state.step) })?;
        }
        Ok(())
    }

    fn check_same_run(&self, saved: &Header) -> Result<(), Message> {
        let changes = self.setup.params.changes_since(&saved.params);
        let now = &self.setup.fingerprints;
        let then = &saved.fingerprints;
        if !changes.is_empty() {
            Err(msg!("resume-settings-changed", changes = list(changes)))
        } else if now.model != then.model && self.stage.is_first {
            Err(msg!("resume-model-changed", version = &then.model))
        } else if now.train_data != then.train_data || now.test_data != then.test_data {
            Err(msg!("resume-data-changed", name = "data_path"))
        } else if now.valid_data != then.valid_data {
            Err(msg!("resume-data-changed", name = "valid_path"))
        } else if now.model != then.model {
            Err(msg!("resume-calibration-changed"))
        } else {
            Ok(())
        }
    }
}

/// Returns the precision of the run's checkpoints. It reads headers only, since the model is not
/// loaded yet.
pub fn recorded_precision(folder: &RunFolder) -> Option<Dtype> {
    folder.checkpoint_steps().into_iter().find_map(|step| {
        let file = TensorFile::open(&folder.checkpoint(step)).ok()?;
        serde_json::from_str::<Header>(file.metadata(METADATA_KEY)?).ok()?.state.precision
    })
}

/// Opens a checkpoint and verifies its checksum. Returns the file and its header.
fn open(path: &Path) -> Result<(TensorFile, Value)> {
    let file = TensorFile::open(path)?;
    let header: Value = serde_json::from_str(file.metadata(METADATA_KEY).unwrap_or_default())?;
    let mut sum = 0_u32;
    for name in file.names() {
        sum = sum
            .wrapping_add(tensor_io::read(&file, &name)?.as_ref().map_or(0, tensor_io::checksum));
    }
    // A newer format is refused by name, and not set aside as damaged.
    anyhow::ensure!(
        header["checksum"] == sum
            || protocol::check_format(path, &header["format_version"]).is_err(),
        "checksum"
    );
    Ok((file, header))
}

fn restore(file: &TensorFile, live: impl IntoIterator<Item = (String, Tensor)>) -> Result<()> {
    for (name, mut tensor) in live {
        tensor.f_copy_(
            &tensor_io::read(file, &name)?.ok_or_else(|| msg!("tensor-missing", name = name))?,
        )?;
    }
    Ok(())
}
