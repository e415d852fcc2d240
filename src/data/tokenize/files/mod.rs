//! Reads a tokenizer's files as transformers does.

mod cache;
mod class_rule;

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tokenizers::{PreTokenizerWrapper, Tokenizer};

use super::failed;
use crate::io::files::unreadable;
use crate::model::ModelSource;
use crate::util::i18n::Message;
use cache::ContentCache;
pub use class_rule::{ClassRule, names_llama_class};

const MAX_CACHED: usize = 4;
/// The most JSON that the cached tokenizers may come from together. It stands in for their size in
/// memory, which the `tokenizers` crate does not report.
const MAX_CACHED_BYTES: usize = 40 << 20;

/// The process has one cache, since a `TokenizerGroup` lives for only one check, preview or job.
static CACHE: LazyLock<ContentCache<ClassRule, Loaded>> =
    LazyLock::new(|| ContentCache::new(MAX_CACHED, MAX_CACHED_BYTES));

#[derive(Clone)]
struct Loaded {
    tokenizer: Arc<Tokenizer>,
    start_ids: Vec<u32>,
    frame: SpecialTokens,
}

/// What a model expects to be added to its texts.
#[derive(Clone)]
pub struct SpecialTokens {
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

/// Returns the tokenizer, the tokens that it puts before a plain text, and the others that it adds.
/// The file is found and read on every call, so the allowed paths and the revision apply before
/// the cache is asked.
pub fn read_tokenizer(
    source: &ModelSource,
    settings: &Value,
    class_rule: ClassRule,
) -> Result<(Arc<Tokenizer>, Vec<u32>, SpecialTokens), Message> {
    let (json, path) = match source.require("tokenizer.json", &mut |_, _| Ok(())) {
        Ok(path) => (fs::read(&path).map_err(|error| unreadable(&path, error))?, path),
        Err(missing) => {
            let path = source.optional("vocab.txt").ok().flatten().ok_or(missing)?;
            (wordpiece_definition(&path, settings)?, path)
        }
    };
    let loaded = CACHE.get_or_load(&json, class_rule, || {
        prepare(Tokenizer::from_bytes(&json).map_err(|error| unreadable(&path, error))?, class_rule)
    })?;
    Ok((loaded.tokenizer, loaded.start_ids, loaded.frame))
}

/// Finds the special tokens that a tokenizer adds, and stops it from adding, padding or truncating.
fn prepare(mut tokenizer: Tokenizer, class_rule: ClassRule) -> Result<Loaded, Message> {
    tokenizer.with_padding(None).with_truncation(None).map_err(failed)?;
    class_rule.apply(&mut tokenizer)?;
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
    let frame = SpecialTokens {
        middle,
        end: added[added.len() - 1].clone(),
        before_word: if is_byte_level { " " } else { "" },
    };
    // The post-processor would trim the offsets that masks are built from.
    tokenizer.with_post_processor(None::<tokenizers::PostProcessorWrapper>);
    Ok(Loaded { tokenizer: Arc::new(tokenizer), start_ids: added[0].clone(), frame })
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
