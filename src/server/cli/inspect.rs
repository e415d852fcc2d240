//! `nibble data inspect`.

use anyhow::Result;
use nibble::dataset::{Dataset, Sources};
use nibble::fault::AtField;
use nibble::i18n::{Lang, Message};
use nibble::images::{Part, Picture};
use nibble::params::{Params, Request};
use nibble::vision::{BUILT_IN, Classifier};
use rayon::iter::Either;
use rayon::prelude::*;
use serde_json::{Value, json};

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
    if params.job.task.reads_images() { images(&params, lang) } else { text(&params, lang) }
}

/// A file's `line` is its place among the archive's files, by name.
fn images(params: &Params, lang: Lang) -> Result<()> {
    let part = Part::for_training(&params.data)?;
    let labels = part.labels();
    let preprocessing = Classifier::built_in(BUILT_IN[0]).preprocessing()?;
    let look = |(index, picture): (usize, Result<Picture, Message>)| {
        let seen = picture.and_then(|picture| Ok((picture.original()?.dimensions(), picture)));
        seen.map_err(|reason| json!({"line": index + 1, "reason": reason.render(lang)}))
    };
    let (usable, mut skipped): (Vec<_>, Vec<_>) = Vec::from_iter(part.pictures(&labels, preprocessing))
        .into_par_iter()
        .map(look)
        .partition_map(|seen| seen.map_or_else(Either::Right, Either::Left));
    let mut counts = vec![0; labels.len()];
    usable.iter().for_each(|(_, picture)| counts[picture.label] += 1);
    let example = |((width, height), picture): &((u32, u32), Picture)| json!({"file": picture.name(), "label": labels[picture.label], "width": width, "height": height});
    let skipped_rows = skipped.len();
    skipped.truncate(SKIPS_SHOWN);
    super::print_json(&json!({
        "rows": usable.len(), "skipped_rows": skipped_rows, "skipped": skipped, "columns": {},
        "classes": labels.iter().cloned().zip(counts).collect::<Value>(),
        "examples": usable.iter().take(EXAMPLES_SHOWN).map(example).collect::<Value>(),
    }))
}

fn text(params: &Params, lang: Lang) -> Result<()> {
    let dataset = Dataset::open(&Sources::find(&params.data)?.train, params)?;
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
