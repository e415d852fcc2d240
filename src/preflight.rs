//! Finds what would make a job fail before it is queued. It downloads no weights.

use crate::corpus::Reader;
use crate::dataset::{Dataset, Sources};
use crate::fault::{AtField, Fault, Findings};
use crate::i18n::list;
use crate::model::{DecoderConfig, ModelSource, TensorFile};
use crate::msg;
use crate::params::{self, Params, Request};
use crate::run::Hardware;
use crate::tokenizer::ChatTokenizer;

/// Rows tokenized from each file. The rest are read, but their lengths are left to the trainer.
const QUICK_CHECK_ROWS: usize = 1000;

/// A job that is fit to run.
pub struct Checked {
    pub params: Params,
    pub warnings: Vec<Fault>,
    pub train_rows: usize,
    pub valid_rows: usize,
}

/// The base model, short of its weights.
pub struct Base {
    pub source: ModelSource,
    pub config: DecoderConfig,
    pub weight_files: Vec<String>,
}

impl Base {
    pub fn open(params: &Params) -> Result<Base, Fault> {
        let revision = params.job.model_revision.as_deref();
        let source = ModelSource::open(&params.job.model, revision, "config.json").at("model")?;
        let config = DecoderConfig::load(&source).at("model")?;
        let weight_files = source.weight_files().at("model")?;
        for path in weight_files.iter().filter_map(|name| source.on_disk(name)) {
            TensorFile::open(&path).at("model")?;
        }
        Ok(Base { source, config, weight_files })
    }

    pub fn tokenizer(&self, params: &Params) -> Result<ChatTokenizer, Fault> {
        ChatTokenizer::load(self.source.clone(), &self.config, params)
    }

    fn check_target_modules(&self, params: &Params) -> Result<(), Fault> {
        let known = self.config.linear_names();
        let paths = self.config.linear_paths();
        let unknown = params::entries(&params.tuning.target_modules)
            .find(|entry| !paths.iter().any(|path| params::names_module(entry, path)));
        unknown
            .map_or(Ok(()), |name| Err(msg!("module-unknown", name = name, known = list(known))).at("target_modules"))
    }
}

/// With no `hardware`, the trainer is left to check the device.
pub fn check(request: Request, hardware: Option<&Hardware>) -> Result<Checked, Findings> {
    let (mut params, mut findings) = request.resolve();
    Sources::anchor(&mut params.data);
    if let Some(hardware) = hardware {
        findings.keep(hardware.choose(&params.device));
    }
    let base = if findings.has_error("model") { None } else { findings.keep(Base::open(&params)) };
    if let Some(base) = &base {
        params.job.model.clone_from(&base.source.name);
        findings.keep(base.check_target_modules(&params));
    }
    let tokenizer = base.as_ref().and_then(|base| findings.keep(base.tokenizer(&params)));
    if findings.has_error("data_path") {
        return Err(findings);
    }
    let (Some(base), Some(tokenizer)) = (base, tokenizer) else {
        findings.keep(Sources::find(&params.data).and_then(|sources| Dataset::open(&sources.train, &params)));
        return Err(findings);
    };
    let reader = Reader {
        params: &params,
        tokenizer: &tokenizer,
        vocab: base.config.vocab,
        quick_check_rows: Some(QUICK_CHECK_ROWS),
        on_progress: &mut |_| Ok(()),
    };
    let Some(corpus) = findings.keep(reader.read()).filter(|_| findings.errors.is_empty()) else {
        return Err(findings);
    };

    let mut warnings = findings.warnings;
    warnings.extend(tokenizer.fallback.map(|reason| Fault::new("chat_template", reason)));
    warnings.extend(corpus.warnings);
    let (train_rows, valid_rows) = (corpus.train.count(), corpus.valid.map_or(0, |part| part.count()));
    Ok(Checked { params, warnings, train_rows, valid_rows })
}
