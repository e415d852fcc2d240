//! The models that the form suggests for more than one task.

pub const DISTILBERT: &str = "distilbert/distilbert-base-uncased";
pub const MINILM: &str = "sentence-transformers/all-MiniLM-L6-v2";
pub const CHINESE_BERT: &str = "google-bert/bert-base-chinese";
pub const XLM_ROBERTA: &str = "FacebookAI/xlm-roberta-base";
pub const MODERN_BERT: &str = "answerdotai/ModernBERT-base";

/// These are in order of size.
pub const LANGUAGE_MODELS: &[&str] = &[
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "Qwen/Qwen3-0.6B",
    "Qwen/Qwen3.5-0.8B",
    "google/gemma-3-1b-it",
    "Qwen/Qwen3.5-2B",
    "HuggingFaceTB/SmolLM3-3B",
    "Qwen/Qwen3.5-4B",
    "google/gemma-4-E2B-it",
    "Qwen/Qwen3.5-9B",
    "zai-org/GLM-4-9B-0414",
    "openai/gpt-oss-20b",
    "google/gemma-4-26B-A4B-it",
    "Qwen/Qwen3.6-27B",
    "Qwen/Qwen3-30B-A3B",
    "Qwen/Qwen3.6-35B-A3B",
];
