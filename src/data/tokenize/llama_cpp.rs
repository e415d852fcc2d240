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

const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN3_5: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|",
    r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|",
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const O200K: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?|",
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const DEEPSEEK_V3: [&str; 3] = [
    r"\p{N}{1,3}",
    "[\u{4e00}-\u{9fa5}\u{3040}-\u{309f}\u{30a0}-\u{30ff}]+",
    concat!(
        r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"##,
        r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
];

/// These are llama.cpp's names for pre-tokenizers, each with the patterns that it splits by in turn.
/// GLM-4 has Llama 3's, Mistral 3 has Tekken's, and gpt-oss has that of `o200k_base`.
const SPLITS: &[(&str, &[&str])] = &[
    ("llama-bpe", &[LLAMA3]),
    ("qwen2", &[QWEN2]),
    ("qwen35", &[QWEN3_5]),
    ("tekken", &[TEKKEN]),
    ("gpt-4o", &[O200K]),
    ("deepseek-v3", &DEEPSEEK_V3),
];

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
    // Some files have a line break's character where others have its escape.
    let pattern = |step: &Value| {
        step["pattern"]["Regex"]
            .as_str()
            .unwrap_or_default()
            .replace('\r', r"\r")
            .replace('\n', r"\n")
    };
    let name = match steps {
        [only] if is_bytes(only, true) => Some("gpt-2"),
        [digits, bytes] if digits["individual_digits"] == true && is_bytes(bytes, true) => {
            Some("smollm")
        }
        [splits @ .., bytes] if is_bytes(bytes, false) => {
            let patterns = Vec::from_iter(splits.iter().map(pattern));
            SPLITS.iter().find(|(_, known)| patterns == *known).map(|(name, _)| *name)
        }
        _ => None,
    };
    name.ok_or_else(|| msg!("export-tokenizer", detail = excerpt(&whole.to_string())))
}
