//! The table of text families, each of which turns a `config.json` into an [`Architecture`].
//!
//! To add a family, write a file here that defines `FAMILY`, and name it in the list below. A
//! relative of another family builds on that one's functions and holds only its differences. A
//! setting that changes the mathematics and is not computed must be refused by name.

mod experts;
mod sizes;

use serde_json::Value;

use super::architecture::Architecture;
use super::wrappers::WRAPPERS;
use crate::msg;
use crate::util::i18n::{Message, list};
use sizes::Sizes;

/// Declares each family's module, and makes its `FAMILY` a row of `FAMILIES`.
macro_rules! families {
    ($($module:ident,)*) => {
        $(mod $module;)*

        pub(super) const FAMILIES: &[Family] = &[$($module::FAMILY),*];
    };
}

families! {
    llama,
    mistral,
    qwen2,
    qwen3,
    qwen3_moe,
    qwen3_5,
    qwen3_5_moe,
    qwen2_5_vl,
    qwen3_vl,
    qwen3_vl_moe,
    phi3,
    gemma3,
    gemma4,
    gpt_oss,
    glm4,
    glm4_moe,
    mixtral,
    deepseek_v3,
    smollm3,
    ministral3,
    gpt2,
    bert,
    distilbert,
    roberta,
    modernbert,
    t5,
}

pub(super) struct Family {
    /// The values of `model_type` in `config.json` that select this family.
    model_types: &'static [&'static str],
    /// The prefix of the body's tensors in a checkpoint that has a head.
    pub root: &'static str,
    /// Whether transformers trusts the `tokenizer_class` that a model of this family names. Where it
    /// does not, it applies `tokenizer.json` as it is.
    pub obeys_tokenizer_class: bool,
    pub describe: fn(&Value) -> Result<Description, Message>,
}

/// What a family makes of one `config.json`.
pub(super) struct Description {
    pub architecture: Architecture,
    pub max_positions: i64,
    /// Whether the output head shares the token embedding's weight.
    pub tied_head: bool,
}

pub(super) fn find(model_type: &str) -> Result<&'static Family, Message> {
    FAMILIES.iter().find(|family| family.model_types.contains(&model_type)).ok_or_else(|| {
        let wrapped = WRAPPERS.iter().flat_map(|wrapper| wrapper.model_types);
        let supported = list(FAMILIES.iter().flat_map(|family| family.model_types).chain(wrapped));
        msg!("model-family-unsupported", found = model_type, supported = supported)
    })
}
