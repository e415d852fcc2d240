//! Checks `modules_to_save` against the model.

use std::collections::BTreeSet;

use crate::model::TextConfig;
use crate::msg;
use crate::params::Params;
use crate::util::error::Diagnostics;
use crate::util::i18n::list;

/// Refuses an entry that names no embedding, norm or output head. A tied embedding and head are one
/// tensor, so an entry for either is given one for the other.
pub fn check(params: &mut Params, config: &TextConfig, diagnostics: &mut Diagnostics) {
    if params.tuning.modules_to_save.is_none() {
        return;
    }
    let modules = config.savable_modules();
    let linears = config.linear_paths();
    let is_stray = |entry: &&str| {
        !modules.iter().any(|(path, _)| path.ends_with(entry))
            || linears.iter().any(|path| path.ends_with(entry))
    };
    let last_name = |path: &str| path.rsplit('.').next().unwrap_or_default().to_owned();
    if let Some(name) = params.tuning.saved_modules().find(is_stray) {
        let known = list(BTreeSet::from_iter(modules.iter().map(|(path, _)| last_name(path))));
        return diagnostics
            .error("modules_to_save", msg!("saved-module-unknown", name = name, known = known));
    }
    let embedding = config.token_embedding_path();
    let missing = match [&*embedding, "lm_head"].map(|path| params.tuning.saves(path)) {
        [true, false] if config.tied_head => "lm_head".to_owned(),
        [false, true] if config.tied_head => last_name(&embedding),
        _ => return,
    };
    diagnostics.warn("modules_to_save", msg!("saved-modules-tied", name = &missing));
    params.tuning.modules_to_save.get_or_insert_default().push_str(&format!(",{missing}"));
}
