//! Recognizes the tokenizers that llama.cpp applies as transformers does.

use serde_json::Value;

use crate::msg;
use crate::util::i18n::{Message, excerpt};

pub enum LlamaCppTokenizer {
    SentencePiece,
    /// This is byte-level BPE, with llama.cpp's name for its pre-tokenizer.
    ByteLevel(&'static str),
}

impl LlamaCppTokenizer {
    /// Classifies a `tokenizer.json`, and refuses one that llama.cpp would apply differently.
    pub fn of(definition: &Value) -> Result<LlamaCppTokenizer, Message> {
        let model = &definition["model"];
        if model["type"] != "BPE" {
            Err(msg!("export-tokenizer", detail = model["type"].to_string()))
        } else if model["byte_fallback"] == true {
            Ok(LlamaCppTokenizer::SentencePiece)
        } else {
            pre_tokenizer_name(definition).map(LlamaCppTokenizer::ByteLevel)
        }
    }
}

const LLAMA3_SPLIT_REGEX: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// Returns the name of the pre-tokenizer, among those built into llama.cpp, that equals this one.
fn pre_tokenizer_name(definition: &Value) -> Result<&'static str, Message> {
    let whole = &definition["pre_tokenizer"];
    let steps =
        whole["pretokenizers"].as_array().map_or(std::slice::from_ref(whole), Vec::as_slice);
    let is_bytes = |step: &Value, uses_regex: bool| {
        step["type"] == "ByteLevel"
            && step["use_regex"] == uses_regex
            && step["add_prefix_space"] == false
    };
    let splits_by = |step: &Value, pattern: &str| step["pattern"]["Regex"] == pattern;
    match steps {
        [only] if is_bytes(only, true) => Ok("gpt-2"),
        [digits, bytes] if digits["individual_digits"] == true && is_bytes(bytes, true) => {
            Ok("smollm")
        }
        [words, bytes] if is_bytes(bytes, false) && splits_by(words, LLAMA3_SPLIT_REGEX) => {
            Ok("llama-bpe")
        }
        [words, bytes]
            if is_bytes(bytes, false)
                && splits_by(words, &LLAMA3_SPLIT_REGEX.replace("{1,3}", "")) =>
        {
            Ok("qwen2")
        }
        _ => Err(msg!("export-tokenizer", detail = excerpt(&whole.to_string()))),
    }
}
