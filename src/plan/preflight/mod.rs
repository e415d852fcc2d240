//! Finds what would make a job fail before it is queued. It downloads no weights.

mod estimate;
mod fit;
pub mod inherit;
mod pending;
mod saved_modules;
mod shipping;
mod site;
mod suggestions;
mod table;
mod tensor_index;
mod vision;

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::data::replies::ReplyCase;
use crate::data::text::{Corpus, Reader};
use crate::data::tokenize::{LlamaCppTokenizer, Tokenized, TokenizerGroup};
use crate::data::{Dataset, Mixture, Sources};
use crate::io::extensions::is_data_file;
use crate::io::files::absolute;
use crate::model::BaseModel;
use crate::msg;
use crate::params::annealing::Annealing;
use crate::params::{Data, Modality, Objective, Params, Recompute, Request, Sharding, setting};
use crate::plan::frozen::FrozenModel;
use crate::util::error::{AtField, Diagnostics, FieldError};
use crate::util::i18n::{Message, bytes};
use crate::util::stage::{self, Input};
pub use estimate::Estimate;
use estimate::Workload;
pub use site::ServerResources;
pub use suggestions::{Suggestions, is_suggested_quantized, suggested_id};

/// Rows tokenized from the start of each file. The rest are read, and only the longest of them
/// tokenized.
const QUICK_CHECK_ROWS: usize = 1000;

/// Holds a job that has passed its checks.
#[derive(Serialize, Deserialize)]
pub struct Checked {
    pub params: Params,
    pub warnings: Vec<FieldError>,
    pub train_rows: usize,
    pub valid_rows: usize,
    /// There is an estimate only where the hardware is known.
    pub estimate: Option<Estimate>,
}

impl Checked {
    /// Whether the job is not expected to fit in memory.
    pub fn is_too_large(&self) -> bool {
        self.estimate.as_ref().is_some_and(|estimate| !estimate.fits())
    }
}

/// Holds the size of a job's data.
struct DataSize {
    train_rows: usize,
    valid_rows: usize,
    workload: Workload,
}

/// A long read calls this now and then, and stops if it returns an error.
pub type CancelCheck<'a> = &'a dyn Fn() -> Result<(), Message>;

/// Checks a job's parameters, model and data. With no `site`, the trainer is left to check the
/// device.
pub fn check(
    request: Request,
    site: Option<&ServerResources>,
    check_cancelled: CancelCheck,
) -> Result<Checked, Diagnostics> {
    let (mut params, mut diagnostics, pending) = inherit::resolve(request);
    anchor_paths(&mut params);
    shipping::check(&params, &mut diagnostics);
    // A result that is yet to be made cannot be opened, so the job is checked on that run's base.
    let unopened = pending.as_ref().map(|pending| pending.set_aside(&mut params, &mut diagnostics));
    super::push::check(&params, &mut diagnostics);
    let budget = site::place(&mut params, site, &mut diagnostics);
    let check_task = match params.job.task.spec().modality {
        Modality::Text => check_text,
        Modality::Image => vision::check,
        Modality::Table => table::check,
    };
    let measured = check_task(&mut params, &mut diagnostics, check_cancelled)
        .filter(|_| diagnostics.errors.is_empty());
    let Some(DataSize { train_rows, valid_rows, workload }) = measured else {
        return Err(diagnostics);
    };
    if let Some(unopened) = unopened {
        unopened.restore(&mut params);
    }
    warn_of_unused_params(&params, params.total_steps(train_rows), &mut diagnostics);
    if params.training.gradient_checkpointing == Recompute::Offload
        && budget.is_some_and(|own| !own.is_gpu)
    {
        diagnostics.warn("gradient_checkpointing", msg!("offload-on-cpu"));
    }
    let estimate = budget.map(|budget| Estimate::new(&workload, &params, budget, train_rows));
    diagnostics.warnings.extend(
        estimate.as_ref().and_then(too_large).map(|message| FieldError::new("model", message)),
    );
    Ok(Checked { params, warnings: diagnostics.warnings, train_rows, valid_rows, estimate })
}

fn too_large(estimate: &Estimate) -> Option<Message> {
    let peak = bytes(estimate.peak_bytes);
    let device = bytes(estimate.device_bytes);
    (!estimate.fits()).then(|| match &estimate.remedy {
        Some((changes, after)) => {
            let changes = Vec::from_iter(changes.iter().map(|(name, value)| setting(name, value)));
            msg!(
                "memory-short",
                peak = peak,
                device = device,
                changes = changes,
                after = bytes(*after)
            )
        }
        None => msg!("memory-short-whatever", peak = peak, device = device),
    })
}

/// Checks a text job, and returns `None` if an error keeps its data from being measured.
fn check_text(
    params: &mut Params,
    diagnostics: &mut Diagnostics,
    check_cancelled: CancelCheck,
) -> Option<DataSize> {
    let base = if diagnostics.has_error("model") {
        None
    } else {
        let _stage = stage::enter(Input::Model, "model");
        diagnostics.keep(BaseModel::open(params))
    };
    if let Some(base) = &base {
        fit::to_model(params, base, diagnostics);
        let _stage = stage::enter(Input::Model, "model");
        diagnostics.keep(tensor_index::check(base).at("model"));
    }
    if params.is_sharded() && params.quantization.is_slb() {
        diagnostics.error("sharding", msg!("sharding-not-for-slb"));
    }
    let teacher = diagnostics.keep(FrozenModel::teacher_of(params)).flatten();
    let reward_models = diagnostics.keep(FrozenModel::reward_models_of(params));
    let corpus = read_data(params, base.as_ref(), teacher.as_ref(), diagnostics, check_cancelled)?;
    diagnostics.keep(check_reply_metrics(params, &corpus));
    let Corpus { train, valid, warnings, .. } = corpus;
    diagnostics.warnings.extend(warnings);
    let compares_rows = |row: &Tokenized| row.sequences().len() == 2 && row.classes().is_empty();
    if params.job.task.spec().objective == Objective::Embedding
        && params.batch_size() == 1
        && compares_rows(&train.rows[0])
    {
        diagnostics.error("train_batch_size", msg!("embedding-needs-batch"));
    }
    if params.job.task.spec().objective == Objective::Kto && params.rows_per_step(train.count()) < 2
    {
        diagnostics.error("train_batch_size", msg!("kto-needs-batch"));
    }
    let lengths = train.lengths();
    if params.quantization.is_slb() && diagnostics.errors.is_empty() {
        let rows = params.scale_training_rows(train.count(), lengths.mean);
        Annealing::new(params, rows).check(params, diagnostics);
    }
    let frozen = teacher.into_iter().chain(reward_models?).collect();
    let workload = Workload::Text { config: base?.config.into(), frozen, lengths };
    Some(DataSize {
        train_rows: train.count(),
        valid_rows: valid.map_or(0, |part| part.count()),
        workload,
    })
}

/// Refuses metrics on generated replies for which the job has no rows.
fn check_reply_metrics(params: &Params, corpus: &Corpus) -> Result<(), FieldError> {
    let metrics = params.evaluation.reply_metrics();
    let splits = Vec::from_iter(corpus.valid.iter().chain(corpus.other_scored_split(params)));
    if splits.is_empty() && !metrics.is_empty() {
        return Err(msg!("metric-needs-validation")).at("eval_metrics");
    }
    let rows = params.evaluation.eval_metrics_rows as usize;
    splits.into_iter().try_for_each(|split| ReplyCase::of_split(split, &metrics, rows).map(drop))
}

/// Makes the paths mean the same to a trainer that starts in another folder.
fn anchor_paths(params: &mut Params) {
    Sources::anchor(&mut params.data);
    for typed in [
        &mut params.tuning.init_from,
        &mut params.tokenizer.tokenizer,
        &mut params.distillation.teacher_model,
    ]
    .into_iter()
    .flatten()
    .chain(params.grpo.reward.models_mut())
    {
        if absolute(typed).is_dir() {
            *typed = absolute(typed).display().to_string();
        }
    }
}

/// Reads and tokenizes the data. Without a tokenizer, it still checks the file and its columns.
fn read_data(
    params: &Params,
    base: Option<&BaseModel>,
    teacher: Option<&FrozenModel>,
    diagnostics: &mut Diagnostics,
    check_cancelled: CancelCheck,
) -> Option<Corpus> {
    let tokenizer = base.and_then(|base| {
        diagnostics.keep(TokenizerGroup::new(base, params).and_then(|mut group| group.for_job()))
    });
    diagnostics.keep(Mixture::given_valid(params));
    if diagnostics.has_error("data_path") {
        return None;
    }
    let (Some(base), Some((encoder, notes))) = (base, tokenizer) else {
        for own in diagnostics.keep(Mixture::of_job(params)).into_iter().flat_map(|all| all.sources)
        {
            diagnostics.keep(Dataset::open(&own.train.source, &own.train.params));
        }
        return None;
    };
    diagnostics.warnings.extend(notes);
    if let Some(teacher) = teacher {
        diagnostics.keep(teacher.check_teaches(base, &encoder.tokenizer));
    }
    let suits_llama_cpp =
        || encoder.tokenizer.definition().and_then(|own| LlamaCppTokenizer::of(&own)).is_ok();
    if params.gguf_type().is_some() && !suits_llama_cpp() {
        diagnostics.warn("quant_format", msg!("gguf-tokenizer-unsupported"));
    }
    let vocab = base.config.vocab;
    let quick_check_rows = Some(QUICK_CHECK_ROWS);
    diagnostics.keep(
        Reader {
            params,
            encoder: &encoder,
            vocab,
            quick_check_rows,
            on_progress: &mut |_| check_cancelled(),
        }
        .read(),
    )
}

/// Warns of the parameters that only the files, the environment or the run's length show to have no
/// effect.
fn warn_of_unused_params(params: &Params, steps: u64, diagnostics: &mut Diagnostics) {
    let data = &params.data;
    let usual = Data::default();
    let in_folder = data
        .data_path
        .sources()
        .any(|own| !Path::new(own.path).is_file() || !is_data_file(own.path));
    let is_local =
        |name: &str| Path::new(name).is_absolute() || crate::params::model_names::is_built_in(name);
    let tokenizer = params.tokenizer.tokenizer.as_ref().unwrap_or(&params.job.model);
    let mut warn_if = |is_idle: bool, name: &str, reason: Message| {
        if is_idle {
            diagnostics.warn(name, msg!("param-idle", name = name, reason = reason));
        }
    };
    warn_if(
        !in_folder && data.train_split != usual.train_split,
        "train_split",
        msg!("idle-without-folder"),
    );
    warn_if(!in_folder && data.valid_split.is_some(), "valid_split", msg!("idle-without-folder"));
    warn_if(
        in_folder && data.valid_path.is_some() && data.valid_split.is_some(),
        "valid_split",
        msg!("idle-with-valid-path"),
    );
    warn_if(
        data.valid_path.is_some() && ![0.0, usual.valid_ratio].contains(&data.valid_ratio),
        "valid_ratio",
        msg!("idle-with-valid-path"),
    );
    warn_if(
        is_local(&params.job.model) && params.job.model_revision.is_some(),
        "model_revision",
        msg!("idle-without-hub"),
    );
    warn_if(
        is_local(tokenizer) && params.tokenizer.tokenizer_revision.is_some(),
        "tokenizer_revision",
        msg!("idle-without-hub"),
    );
    warn_if(
        params.device.split_batches && params.device.num_processes == 1,
        "split_batches",
        msg!("idle-with-one-process"),
    );
    warn_if(
        params.device.sharding == Sharding::Full
            && params.job.task.is_language_model()
            && params.device.num_processes == 1,
        "sharding",
        msg!("idle-with-one-process"),
    );
    warn_if(
        params.ema.ema && steps <= params.ema.ema_update_after_step.into(),
        "ema",
        msg!("idle-ema", steps = steps),
    );
    for name in params.unused_tuning_choices() {
        warn_if(true, name, msg!("idle-without-tuning"));
    }
    if params.logging.use_wandb
        && let Err(reason) = crate::io::wandb_login::api_key()
    {
        diagnostics.warn("use_wandb", reason);
    }
    if params.logging.use_mlflow
        && let Err(reason) = crate::io::mlflow_login::login()
    {
        diagnostics.warn("use_mlflow", reason);
    }
    if !params.logging.use_wandb
        && !params.logging.use_mlflow
        && params.logging.project_name != crate::params::Logging::default().project_name
    {
        diagnostics.warn(
            "project_name",
            msg!("param-idle", name = "project_name", reason = msg!("idle-without-tracker")),
        );
    }
}
