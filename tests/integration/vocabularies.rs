//! Tests that a GGUF export names each family's pre-tokenizer as llama.cpp does.

use nibble::data::tokenize::LlamaCppTokenizer;
use serde_json::{Value, json};

use crate::support::*;

fn name_of(patterns: &[Value]) -> Option<&'static str> {
    let bytes = json!({"type": "ByteLevel", "use_regex": false, "add_prefix_space": false});
    let split = |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}});
    let steps = Value::from_iter(patterns.iter().map(split).chain([bytes]));
    let definition = json!({"model": {"type": "BPE"}, "pre_tokenizer": {"pretokenizers": steps}});
    match LlamaCppTokenizer::of(&definition).ok()? {
        LlamaCppTokenizer::ByteLevel(name) => Some(name),
        LlamaCppTokenizer::SentencePiece => None,
    }
}

#[test]
fn each_pre_tokenizer_is_known_by_all_of_its_patterns() {
    for (name, patterns) in read_json(fixture("pre-tokenizers.json")).as_object().unwrap() {
        let patterns = patterns.as_array().unwrap();
        assert_eq!(name_of(patterns), Some(name.as_str()));
        assert_eq!(name_of(&patterns[1..]), None, "{name}");
    }
}
