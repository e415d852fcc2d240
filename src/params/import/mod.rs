//! Imports the jobs of AutoTrain, LLaMA-Factory and ms-swift, and tells whose a file is.

mod autotrain;
mod command;
mod document;
mod llama_factory;
mod origin;
mod rule;
mod shell;
mod source;
mod swift;
mod transformers;
mod translation;
mod tuning;

use crate::msg;
use crate::params::{GROUPS, Request, Values, named};
use crate::util::error::{Diagnostics, FieldError};
use crate::util::i18n::Message;
pub use command::{from_script, from_words, is_script};
pub use document::values_of;
pub use origin::Origin;
use translation::Translation;

/// An import's errors and notes are reported at this field. Each names its own key.
const FIELD: &str = "job_file";

/// Refuses a file for one reason.
pub fn refusal(message: Message) -> Diagnostics {
    Diagnostics { errors: vec![FieldError::new(FIELD, message)], warnings: Vec::new() }
}

/// Translates another tool's file, or returns `None` for one of Nibble's own.
pub fn from_values(values: &Values, origin: Origin) -> Option<Result<Request, Diagnostics>> {
    if let Some(request) = autotrain::from_autotrain(values) {
        return Some(Ok(request));
    }
    // Neither tool has these keys. Beside one of them, a key such as `dataset` is a mistake.
    let is_own = values.iter().any(|(key, value)| {
        named(key).is_some_and(|field| ["task", "data_path"].contains(&field.name.as_str()))
            || key == "format_version"
            || (GROUPS.contains(&key.as_str()) && value.is_object())
    });
    if is_own {
        return None;
    }
    let has_any = |keys: &str| keys.split(' ').any(|key| values.contains_key(key));
    let job = |tool| Translation::new(tool, origin, values.clone(), shell::Variables::new());
    if has_any("stage finetuning_type")
        || (has_any("model_name_or_path") && has_any("dataset eval_dataset template"))
    {
        Some(llama_factory::translate(job(llama_factory::TOOL)))
    } else if has_any("tuner_type train_type rlhf_type")
        || (has_any("model") && has_any("dataset cached_dataset"))
    {
        Some(swift::translate_config(job(swift::TOOL)))
    } else if has_any("model") && has_any("train_dataset") {
        Some(Err(refusal(msg!("import-llama-factory-v1"))))
    } else {
        None
    }
}
