//! Writes the files that make a result's folder a sentence-transformers model.

use std::fs;
use std::io;
use std::path::Path;

use nibble::io::files::write_json;
use nibble::model::embedder::{Embedder, MODULES, POOLING, PROMPTS, Pooling, Prompts};
use serde_json::{Value, json};

/// Describes a model whose vectors have `features` elements, from texts of `max_length` tokens.
pub fn write_embedder(
    folder: &Path,
    embedder: &Embedder,
    features: i64,
    max_length: u32,
) -> io::Result<()> {
    let steps = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")];
    let step = |(at, (path, kind))| {
        let class = format!("sentence_transformers.models.{kind}");
        json!({"idx": at, "name": format!("{at}"), "path": path, "type": class})
    };
    write_json(&folder.join(MODULES), &Value::from_iter(steps.into_iter().enumerate().map(step)))?;
    write_json(&folder.join("sentence_bert_config.json"), &json!({"max_seq_length": max_length}))?;

    let mut pooling = json!({"word_embedding_dimension": features});
    for (kind, flag, _) in Pooling::NAMES {
        pooling[flag] = (kind == embedder.pooling).into();
    }
    fs::create_dir(folder.join("1_Pooling"))?;
    write_json(&folder.join(POOLING), &pooling)?;

    if embedder.prompts == Prompts::default() {
        return Ok(());
    }
    // Versions of sentence-transformers differ in where else they look for these two prompts.
    let mut settings = embedder.settings.clone();
    settings["prompts"]["query"] = embedder.prompts.query.as_str().into();
    settings["prompts"]["document"] = embedder.prompts.document.as_str().into();
    write_json(&folder.join(PROMPTS), &settings)
}
