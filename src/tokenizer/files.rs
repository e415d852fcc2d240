//! Reading a tokenizer's files as transformers does.

use serde_json::Value;
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::failed;
use crate::files::unreadable;
use crate::i18n::Message;
use crate::model::ModelSource;

/// The tokenizer, and the tokens that it puts before a plain text.
pub fn read_tokenizer(source: &ModelSource, settings: &Value) -> Result<(Tokenizer, Vec<u32>), Message> {
    let path = source.require("tokenizer.json", &mut |_, _| Ok(()))?;
    let mut tokenizer = Tokenizer::from_file(&path).map_err(|error| unreadable(&path, error))?;
    tokenizer.with_padding(None).with_truncation(None).map_err(failed)?;
    // transformers 5 splits text by the tokenizer's class, whatever tokenizer.json says, and it is what will run the
    // result. For SmolLM2 that drops a split at digits.
    if settings["tokenizer_class"].as_str().is_some_and(|class| class.starts_with("GPT2Tokenizer")) {
        tokenizer.with_pre_tokenizer(Some(ByteLevel::new(settings["add_prefix_space"] == true, true, true)));
    }
    let probe = tokenizer.encode("a", true).map_err(failed)?;
    let added = probe.get_special_tokens_mask().iter().take_while(|&&special| special == 1).count();
    let start_ids = probe.get_ids()[..added].to_vec();
    // It would trim the offsets that masks are built from.
    tokenizer.with_post_processor(None::<tokenizers::PostProcessorWrapper>);
    Ok((tokenizer, start_ids))
}

/// `tokenizer_config.json` over `special_tokens_map.json`, with each token as plain text.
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

pub fn own_template(source: &ModelSource, settings: &Value) -> Result<Option<String>, Message> {
    if let Some(path) = source.optional("chat_template.jinja")? {
        return std::fs::read_to_string(&path).map(Some).map_err(|error| unreadable(&path, error));
    }
    let template = match &settings["chat_template"] {
        Value::Array(named) => named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"]),
        single => Some(single),
    };
    Ok(template.and_then(Value::as_str).map(str::to_owned))
}
