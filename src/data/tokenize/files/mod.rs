//! Reads a tokenizer's files as transformers does.

mod cache;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::{PreTokenizerWrapper, Tokenizer};

use super::failed;
use crate::io::files::unreadable;
use crate::model::ModelSource;
use crate::util::i18n::Message;
use cache::CACHE;

/// What a model expects to be added to its texts.
pub struct Frame {
    /// The special tokens between the two texts of a pair.
    pub middle: Vec<u32>,
    /// The special tokens after the last text.
    pub end: Vec<u32>,
    /// The prefix of a word that is tokenized by itself.
    pub before_word: &'static str,
}

/// Builds BERT's `tokenizer.json` from the `vocab.txt` of a repository that predates that file.
fn wordpiece_definition(path: &Path, settings: &Value) -> Result<Vec<u8>, Message> {
    let text = crate::io::text::read_text(path)?;
    let vocabulary: serde_json::Map<_, _> =
        text.lines().zip(0_u32..).map(|(token, id)| (token.to_owned(), id.into())).collect();
    let special = |token: &str| {
        json!({
            "id": vocabulary.get(token), "content": token, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let added_tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].map(special);
    let definition = json!({
        "added_tokens": added_tokens,
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": true,
            "handle_chinese_chars": settings["tokenize_chinese_chars"] != false,
            "strip_accents": settings["strip_accents"],
            "lowercase": settings["do_lower_case"] != false,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "sep": ["[SEP]", vocabulary.get("[SEP]")],
            "cls": ["[CLS]", vocabulary.get("[CLS]")],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    });
    Ok(definition.to_string().into_bytes())
}

/// Returns the tokenizer as its file defines it. The file is found and read on every call, so the
/// allowed paths and the revision apply before the cache is asked.
fn parse(source: &ModelSource, settings: &Value) -> Result<Arc<Tokenizer>, Message> {
    let (json, path) = match source.require("tokenizer.json", &mut |_, _| Ok(())) {
        Ok(path) => (fs::read(&path).map_err(|error| unreadable(&path, error))?, path),
        Err(missing) => {
            let path = source.optional("vocab.txt").ok().flatten().ok_or(missing)?;
            (wordpiece_definition(&path, settings)?, path)
        }
    };
    CACHE.get_or_parse(&json).map_err(|error| unreadable(&path, error))
}

/// Returns the tokenizer, the tokens that it puts before a plain text, and the others that it adds.
pub fn read_tokenizer(
    source: &ModelSource,
    settings: &Value,
) -> Result<(Tokenizer, Vec<u32>, Frame), Message> {
    let mut tokenizer = Arc::unwrap_or_clone(parse(source, settings)?);
    tokenizer.with_padding(None).with_truncation(None).map_err(failed)?;
    // transformers 5 pre-tokenizes by the tokenizer's class, whatever tokenizer.json says, and it
    // is what will run the result. For SmolLM2 that drops a split at digits.
    if settings["tokenizer_class"].as_str().is_some_and(|class| class.starts_with("GPT2Tokenizer"))
    {
        tokenizer.with_pre_tokenizer(Some(ByteLevel::new(
            settings["add_prefix_space"] == true,
            true,
            true,
        )));
    }
    let probe = tokenizer.encode(("a", "a"), true).map_err(failed)?;
    let marked = Vec::from_iter(probe.get_ids().iter().zip(probe.get_special_tokens_mask()));
    let added = Vec::from_iter(
        marked
            .split(|(_, is_added)| **is_added == 0)
            .map(|run| Vec::from_iter(run.iter().map(|(id, _)| **id))),
    );
    let middle = added[1.min(added.len() - 1)..added.len() - 1].concat();
    let is_byte_level =
        matches!(tokenizer.get_pre_tokenizer(), Some(PreTokenizerWrapper::ByteLevel(_)));
    let frame = Frame {
        middle,
        end: added[added.len() - 1].clone(),
        before_word: if is_byte_level { " " } else { "" },
    };
    // The post-processor would trim the offsets that masks are built from.
    tokenizer.with_post_processor(None::<tokenizers::PostProcessorWrapper>);
    Ok((tokenizer, added[0].clone(), frame))
}

/// Merges `tokenizer_config.json` over `special_tokens_map.json`, with each token as plain text.
pub fn settings(source: &ModelSource) -> Result<Value, Message> {
    let mut settings = serde_json::Map::new();
    for name in ["special_tokens_map.json", "tokenizer_config.json"] {
        let Value::Object(file) = source.json(name)? else { continue };
        for (key, value) in file.into_iter().filter(|(_, value)| !value.is_null()) {
            settings.insert(key, value.get("content").cloned().unwrap_or(value));
        }
    }
    Ok(Value::Object(settings))
}

/// Returns the chat template that the model ships, if it has one.
pub fn own_template(source: &ModelSource, settings: &Value) -> Result<Option<String>, Message> {
    if let Some(path) = source.optional("chat_template.jinja")? {
        return fs::read_to_string(&path).map(Some).map_err(|error| unreadable(&path, error));
    }
    if let Value::String(template) = source.json("chat_template.json")?["chat_template"].take() {
        return Ok(Some(template));
    }
    let template = match &settings["chat_template"] {
        Value::Array(named) => {
            named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"])
        }
        single => Some(single),
    };
    Ok(template.and_then(Value::as_str).map(str::to_owned))
}
