//! Checks a job that starts from a model which does not exist yet: the result of a job that it waits for,
//! or a checkpoint, of which its trainer will make a model.

use std::path::PathBuf;

use super::inherit::LORA_SETTINGS;
use crate::io::allowed_paths::admit;
use crate::io::files::absolute;
use crate::model::{result_folder, run_at_checkpoint};
use crate::msg;
use crate::params::{Params, Request};
use crate::protocol::{CheckpointChoice, RunFolder};
use crate::util::error::Diagnostics;
use crate::util::i18n::Message;

pub struct PendingStart {
    /// The parameters of the run that the job starts from.
    pub earlier: Params,
    /// The value of `init_from`, with the checkpoint's step written out.
    init_from: String,
    /// The model will be in this folder.
    folder: PathBuf,
}

/// What [`PendingStart::set_aside`] has taken out of a job.
pub struct SetAside {
    init_from: String,
    whole_model: Option<String>,
}

impl PendingStart {
    /// Returns `None` if `init_from` names a model that exists, or no run at all.
    pub fn of(request: &Request, typed: &str) -> Result<Option<PendingStart>, Message> {
        if let Some(earlier) = request.awaited() {
            let folder = RunFolder::new(typed).model();
            return Ok(Some(PendingStart {
                earlier: earlier.clone(),
                init_from: typed.to_owned(),
                folder,
            }));
        }
        let (path, choice) = run_at_checkpoint(typed);
        let run = RunFolder::new(absolute(path));
        let is_plain_result = choice.is_none() && result_folder(typed).is_ok();
        if is_plain_result || admit(&run.job()).is_err() || !run.job().exists() {
            return Ok(None);
        }
        // A running job's newest checkpoint is seldom what was meant.
        if choice.is_none() && (run.is_live() || run.checkpoint_steps().is_empty()) {
            return Ok(None);
        }
        let step = run.choose_checkpoint(choice.unwrap_or(CheckpointChoice::Newest))?;
        Ok(run.read_job()?.map(|earlier| PendingStart {
            earlier,
            init_from: format!("{}@{step}", run.path().display()),
            folder: run.snapshot(step).model(),
        }))
    }

    /// Checks the job against the earlier run's parameters, and makes it start from that run's base.
    pub fn set_aside(&self, params: &mut Params, diagnostics: &mut Diagnostics) -> SetAside {
        let earlier = &self.earlier;
        if earlier.trains_shipped_weights() {
            diagnostics.error("init_from", msg!("init-pending-low-bit"));
        } else if earlier.leaves_adapter() {
            let [own, needed] = [&*params, earlier].map(Params::values);
            let differing = LORA_SETTINGS.iter().filter(|&&name| own[name] != needed[name]);
            let needed =
                Vec::from_iter(differing.map(|&name| crate::params::setting(name, &needed[name])));
            if !needed.is_empty() {
                diagnostics.error("init_from", msg!("adapter-settings-differ", needed = needed));
            }
            if params.job.model != earlier.job.model {
                diagnostics
                    .warn("init_from", msg!("adapter-other-base", model = &earlier.job.model));
            }
            super::fit::to_earlier_format(params, &earlier.quantization, diagnostics);
        } else if params.job.model != earlier.job.model {
            diagnostics
                .warn("init_from", msg!("init-replaces-model", path = self.folder.as_path()));
            params.job.model.clone_from(&earlier.job.model);
        }
        params.tuning.init_from = None;
        // An adapter's base must be the weights that it was trained on.
        let whole_model = (!earlier.leaves_adapter() && params.leaves_adapter())
            .then(|| self.folder.display().to_string());
        SetAside { init_from: self.init_from.clone(), whole_model }
    }
}

impl SetAside {
    pub fn restore(self, params: &mut Params) {
        params.tuning.init_from = Some(self.init_from);
        if let Some(folder) = self.whole_model {
            params.job.model = folder;
        }
    }
}
