//! Scores an export, the run and the float base model on the run's first evaluation rows.

use std::cell::OnceCell;

use anyhow::Result;
use nibble::data::text::{Corpus, Reader};
use nibble::data::tokenize::Tokenized;
use nibble::model::{BaseModel, ModelLocation};
use nibble::msg;
use nibble::protocol::{LossCheck, Phase};
use nibble::util::i18n::Message;

use crate::artifact::trained_model::TrainedModel;
use crate::inference;
use crate::models::{LayerwiseDecoder, LoadPlan};
use crate::runtime::context::Context;
use crate::runtime::stdout::progress;

/// At most this many rows are scored. An export runs on the CPU, where a large model takes seconds
/// for each.
const ROWS_CHECKED: usize = 64;

pub struct Scorer<'a> {
    run: &'a TrainedModel,
    context: Context,
    corpus: OnceCell<Result<Corpus, Message>>,
}

impl<'a> Scorer<'a> {
    pub fn new(run: &'a TrainedModel, context: Context) -> Scorer<'a> {
        Scorer { run, context, corpus: OnceCell::new() }
    }

    /// Returns the run's tokenized data, which is read when it is first needed.
    pub fn corpus(&self) -> Result<&Corpus> {
        if self.corpus.get().is_none() {
            let base = self.run.open_text()?;
            let reader = Reader {
                params: &self.run.params,
                encoder: &self.run.encoder(&base)?,
                vocab: base.config.vocab,
                quick_check_rows: None,
                on_progress: &mut |rows| progress(Phase::Data, rows as u64, 0),
            };
            let _ = self.corpus.set(reader.read().map_err(|error| error.message));
        }
        Ok(self.corpus.get().expect("it was just set").as_ref().map_err(Message::clone)?)
    }

    /// Returns the loss of the run's final evaluation, if it had one.
    pub fn final_loss(&self) -> Option<f64> {
        self.run.summary.as_ref()?.eval.as_ref()?.get("loss").copied()
    }

    /// Whether a model is scored one block at a time, which works under any [`LoadPlan`].
    pub fn is_layerwise(&self) -> bool {
        self.run.params.job.task.is_text_causal()
    }

    fn rows(&self) -> Result<Vec<&Tokenized>> {
        let (_, mut rows) = self.corpus()?.scored(&self.run.params);
        rows.truncate(ROWS_CHECKED);
        Ok(rows)
    }

    fn layerwise(
        &self,
        model: &TrainedModel,
        location: &ModelLocation,
        plan: LoadPlan,
    ) -> Result<f64> {
        let base = BaseModel::open_at(location, model.params.job.task)?;
        let require = |name: &String| {
            base.source.require(name, &mut |done, total| progress(Phase::Download, done, total))
        };
        let files = base.weight_files.iter().map(require).collect::<Result<Vec<_>, _>>()?;
        let on_progress = &|done, total| Ok(progress(Phase::Evaluate, done, total)?);
        LayerwiseDecoder::open(&base, &files, plan, self.context)?.loss(&self.rows()?, on_progress)
    }

    /// Returns a model's loss, and the number of rows that it was scored on. `plan` must be the
    /// model's own unless [`Self::is_layerwise`] is true.
    pub fn loss(&self, model: &TrainedModel, plan: LoadPlan) -> Result<(f64, usize)> {
        self.final_loss().ok_or_else(|| msg!("export-no-evaluation"))?;
        match self.is_layerwise() {
            true => Ok((self.layerwise(model, &model.location(), plan)?, self.rows()?.len())),
            false => {
                inference::load(model, self.context)?.eval_loss(&self.run.params, ROWS_CHECKED)
            }
        }
    }

    /// Compares an export that has been read back with the run and with its base.
    pub fn check(&self, export: &TrainedModel) -> Result<LossCheck> {
        let run = self.run;
        let (loss, rows) = self.loss(export, export.plan())?;
        let run_loss = match self.final_loss().filter(|_| rows < ROWS_CHECKED) {
            Some(of_same_rows) => of_same_rows,
            None => self.loss(run, run.plan())?.0,
        };
        // A result may have been moved to a machine that lacks its base.
        let base = TrainedModel { packed_base: None, ..run.clone() };
        let in_float =
            || self.layerwise(&base, &base.base_location(), LoadPlan::as_stored(&run.params)).ok();
        Ok(LossCheck {
            rows,
            loss,
            run_loss,
            base_loss: self.is_layerwise().then(in_float).flatten(),
        })
    }
}
