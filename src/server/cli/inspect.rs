//! `nibble data inspect`.

use anyhow::Result;
use nibble::dataset::{Dataset, Sources};
use nibble::fault::AtField;
use nibble::i18n::Lang;
use nibble::params::Request;
use serde_json::json;

use super::flags::ParameterFlags;

const EXAMPLES_SHOWN: usize = 20;
const SKIPS_SHOWN: usize = 1000;

pub fn run(path: &str, flags: ParameterFlags, lang: Lang) -> Result<()> {
    let (params, mut findings) = flags.apply_to(Request::new([("data_path".to_owned(), path.into())]))?.resolve();
    // Reading rows takes no model.
    findings.errors.retain(|fault| fault.field != "model");
    if !findings.errors.is_empty() {
        return Err(findings.into());
    }
    let dataset = Dataset::open(&Sources::find(&params.data)?.train, &params)?;
    let (mut rows, mut skipped_rows, mut examples, mut skipped) = (0, 0, Vec::new(), Vec::new());
    for row in dataset.examples.take(params.data.max_train_rows.map_or(usize::MAX, |rows| rows as usize)) {
        let row = row.at("data_path")?;
        match row.content {
            Ok(example) => {
                rows += 1;
                examples.extend((rows <= EXAMPLES_SHOWN).then_some(example));
            }
            Err(reason) => {
                skipped_rows += 1;
                skipped.extend(
                    (skipped_rows <= SKIPS_SHOWN).then(|| json!({"line": row.line, "reason": reason.render(lang)})),
                );
            }
        }
    }
    super::print_json(&json!({
        "rows": rows, "skipped_rows": skipped_rows, "skipped": skipped, "columns": dataset.mapping,
        "warnings": dataset.mapping.notes.iter().map(|note| note.render(lang)).collect::<Vec<_>>(), "examples": examples,
    }))
}
