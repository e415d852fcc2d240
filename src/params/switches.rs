//! Translates those of transformers' arguments that set one of Nibble's parameters to another value
//! than their own, and so cannot be plain aliases.

use serde_json::Value;

use super::field::read_bool;
use super::{entries, plain};
use crate::msg;
use crate::util::i18n::{Message, excerpt, list};

pub const SWITCHES: [&str; 3] = ["bf16", "fp16", "report_to"];

/// Each value of `report_to` switches this parameter on.
const TRACKERS: [(&str, &str); 3] =
    [("tensorboard", "tensorboard"), ("wandb", "use_wandb"), ("mlflow", "use_mlflow")];

/// Returns the parameters that one of [`SWITCHES`] sets, with their values.
pub(super) fn translate(name: &str, given: &Value) -> Result<Vec<(String, Value)>, Message> {
    let text = match given {
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(","),
        single => plain(single),
    };
    if name != "report_to" {
        let is_on = !text.trim().is_empty() && read_bool(text.trim())?;
        return Ok(Vec::from_iter(is_on.then(|| ("mixed_precision".to_owned(), name.into()))));
    }
    let known = || TRACKERS.into_iter();
    let switch_on = |tracker: &str| match known().find(|(own, _)| *own == tracker) {
        Some((_, parameter)) => Ok((parameter.to_owned(), true.into())),
        None => {
            let choices = list(known().map(|(own, _)| own).chain(["none"]));
            Err(msg!("value-not-a-choice", value = excerpt(tracker), choices = choices))
        }
    };
    entries(&text.to_lowercase()).filter(|tracker| *tracker != "none").map(switch_on).collect()
}
