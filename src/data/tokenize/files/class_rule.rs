//! Follows transformers 5, in which some tokenizer classes overrule parts of `tokenizer.json`.

use serde_json::{Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{DecoderWrapper, NormalizerWrapper, Tokenizer};

use super::failed;
use crate::util::i18n::Message;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ClassRule {
    /// The file applies as it is.
    None,
    /// `GPT2Tokenizer` has its own pre-tokenizer. For SmolLM2 that drops a split at digits.
    Gpt2 { add_prefix_space: bool },
    /// `LlamaTokenizer` has no normalizer, and puts a space before a text in its pre-tokenizer. With
    /// `legacy`, it also puts one after each special token.
    Llama { add_prefix_space: bool, legacy: bool },
}

fn class(settings: &Value) -> &str {
    settings["tokenizer_class"].as_str().unwrap_or_default()
}

pub fn names_llama_class(settings: &Value) -> bool {
    class(settings).starts_with("LlamaTokenizer")
}

impl ClassRule {
    /// Finds the rule for `tokenizer_config.json`. For some families, transformers distrusts a claim
    /// to be `LlamaTokenizer`, and `obeys_llama_class` is false.
    pub fn of(settings: &Value, obeys_llama_class: bool) -> ClassRule {
        let add_prefix_space = settings["add_prefix_space"].as_bool();
        if class(settings).starts_with("GPT2Tokenizer") {
            ClassRule::Gpt2 { add_prefix_space: add_prefix_space.unwrap_or(false) }
        } else if names_llama_class(settings) && obeys_llama_class {
            let legacy = settings["legacy"] == true;
            ClassRule::Llama { add_prefix_space: add_prefix_space.unwrap_or(true), legacy }
        } else {
            ClassRule::None
        }
    }

    pub fn apply(self, tokenizer: &mut Tokenizer) -> Result<(), Message> {
        match self {
            ClassRule::Gpt2 { add_prefix_space } => {
                tokenizer.with_pre_tokenizer(Some(ByteLevel::new(add_prefix_space, true, true)));
            }
            // Some byte-level tokenizers name this class, under which they would lose every space.
            ClassRule::Llama { add_prefix_space, legacy } if !is_byte_level(tokenizer) => {
                let scheme = match (add_prefix_space, legacy) {
                    (false, _) => PrependScheme::Never,
                    (true, false) => PrependScheme::First,
                    (true, true) => PrependScheme::Always,
                };
                tokenizer.with_normalizer(None::<NormalizerWrapper>).map_err(failed)?;
                tokenizer.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
                tokenizer.with_decoder(Some(llama_decoder(add_prefix_space)?));
            }
            ClassRule::None | ClassRule::Llama { .. } => {}
        }
        Ok(())
    }
}

fn is_byte_level(tokenizer: &Tokenizer) -> bool {
    json!((tokenizer.get_pre_tokenizer(), tokenizer.get_decoder()))
        .to_string()
        .contains("\"ByteLevel\"")
}

fn llama_decoder(strips_space: bool) -> Result<DecoderWrapper, Message> {
    let decoders = json!([
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": u8::from(strips_space), "stop": 0},
    ]);
    serde_json::from_str(&json!({"type": "Sequence", "decoders": decoders}).to_string())
        .map_err(failed)
}
