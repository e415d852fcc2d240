//! What Nibble can train: the legal combinations, and the models that the form suggests.

use crate::params::QuantMethod;

/// Each quantizer with the widths that it takes.
pub const QUANTIZERS: &[(QuantMethod, &[u8])] = &[(QuantMethod::Bnb, &[4, 8]), (QuantMethod::Hqq, &[1, 2, 3, 4, 8])];

pub const QUICK_START_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The first few of the suggestions get a button each.
pub const FEATURED_MODELS: usize = 4;

pub const SUGGESTED_MODELS: &[&str] = &[
    QUICK_START_MODEL,
    "Qwen/Qwen3-0.6B",
    "Qwen/Qwen3-8B",
    "meta-llama/Llama-3.2-3B-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "Qwen/Qwen3-1.7B",
    "Qwen/Qwen3-4B",
    "Qwen/Qwen2.5-7B-Instruct",
    "meta-llama/Llama-3.2-1B-Instruct",
    "meta-llama/Llama-3.1-8B-Instruct",
    "mistralai/Mistral-7B-Instruct-v0.3",
];

/// `bnb: 4, 8; hqq: …`
pub fn valid_quantizers() -> String {
    let described: Vec<String> =
        QUANTIZERS.iter().map(|(method, widths)| format!("{method}: {}", crate::i18n::list(*widths))).collect();
    described.join("; ")
}
